"""Nodes, and people who keep submitting whatever happens."""

import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

from accounts.base.errors import Refused
from gpufund.agent.records import read_record
from gpufund.cli.client import Client
from tests.faults.relay import Relay
from tests.faults.stack import IS_ROOT, NOBODY
from tests.waiting import until

SETTINGS = {"grace": "2s", "min_runtime_floor": "1s", "window": "10m", "margin": "0.1%", "quick_lane": "0"}
SETTINGS |= {"silence": "8s", "backoff": "1s", "retries": "20", "restart_cost": "0s"}
ACCOUNTS = ("language", "vision")
MOST_OPEN = 8
SCRIPT = 'echo $GPUFUND_JOB $GPUFUND_RUN >> starts; echo working; [ $GPUFUND_RUN -gt 1 ] || sleep "$0"'


class Node:
    def __init__(self, stack, client, name):
        self.name, self.relay, self.skew = name, Relay(stack.ports), stack.path / f"{name}.skew"
        self.skew.write_text("0")
        command = [sys.executable, "-P", Path(__file__).with_name("skewed.py"), self.skew, "agent"]
        command += ["--simulated-gpus", 2, "--state-dir", stack.path / name]
        command += ["--uids", f"{NOBODY.pw_uid}-{NOBODY.pw_uid}"] * IS_ROOT
        token = client.post("nodes/", {"name": name})["token"]
        self.agent = stack.add(
            name, command, "The agent offers", GPUFUND_URL=self.relay.url, GPUFUND_TOKEN=token
        )


class Lab:
    def __init__(self, stack, seed):
        self.stack, self.random, self.relay = stack, Random(seed), Relay(stack.ports)
        self.client = client = Client(self.relay.url, read_record(stack.site.home / "login.json")["token"])
        if IS_ROOT:
            client.patch("people/root/", {"unix_user": NOBODY.pw_name})
        client.patch("pools/default/", {"settings": SETTINGS})
        (stack.site.work / "shares.csv").write_text("account,share\nlanguage,50\nvision,50\n")
        stack.site.run("budget apply shares.csv --reason Halves --yes")
        self.nodes = [Node(stack, client, f"agent-{n}") for n in (1, 2)]
        stack.wait_until_ready()
        until(lambda: {each["state"] for each in client.pages("nodes/")} == {"ready"}, "the nodes")
        self.accepted, self.stopping = [], threading.Event()
        self.submitter = threading.Thread(target=self._keep_submitting, daemon=True)

    def submit(self, key, *, seconds, **terms):
        """Tries until it has an answer, as a script would."""
        job = {"command": ["sh", "-c", SCRIPT, str(seconds)], "directory": str(self.stack.site.work)}
        job |= {"environment": {"PATH": "/usr/bin:/bin"}, "resumable": True, "idempotency_key": key}

        def attempt():
            try:
                return self.client.post("jobs/", job | terms)
            except Refused:
                time.sleep(0.3)

        self.accepted.append(until(attempt, f"job {key} to be accepted")["id"])
        return self.accepted[-1]

    def fill_with_victims(self):
        """So that even a short run has preemptions."""
        for node in self.nodes:
            job = self.submit(node.name, seconds=30, gpus=2, account=ACCOUNTS[0], unprotected=True)
        until(lambda: self.client.get(f"jobs/{job}/")["state"] == "running", "the pool to fill")
        self.submit("funded", seconds=10, gpus=2, account=ACCOUNTS[1], min_runtime_seconds=4)

    def open_jobs(self):
        return self.stack.postgres.rows("SELECT id, state FROM scheduling_job WHERE ended_at IS NULL")

    def _keep_submitting(self):
        """Some funded jobs outlast their protection, so that they are preempted too."""
        keys = count()
        while not self.stopping.wait(0.5):
            with suppress(Exception):  # While the database is down, submit anyway.
                if len(self.open_jobs()) >= MOST_OPEN:
                    continue
            funding = self.random.choice([{"unprotected": True}, {"min_runtime_seconds": 4}])
            where = {"account": self.random.choice(ACCOUNTS), "gpus": self.random.choice([1, 1, 2])}
            self.submit(f"job-{next(keys)}", seconds=self.random.choice([1, 3, 10]), **where, **funding)

    def close(self):
        self.stopping.set()
        for relay in [self.relay, *(node.relay for node in self.nodes)]:
            relay.close()
