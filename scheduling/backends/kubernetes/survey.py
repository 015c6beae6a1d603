"""The whole cluster as the reconciler wants it, put together from watches of four kinds of object."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from scheduling.backends.kubernetes import fields
from scheduling.backends.kubernetes.client import Client, Object
from scheduling.backends.kubernetes.jobs import Job, job_id, read_job, spread
from scheduling.backends.kubernetes.mirror import Mirror
from scheduling.backends.kubernetes.nodes import Node, allowed, read_node
from scheduling.backends.kubernetes.pods import Pod, read_pod
from scheduling.backends.kubernetes.runs import Story
from scheduling.protocols.driver import Known, SeenJob, State, View

REMEMBER_S = 60
"""How long a Job is still reported after it has gone."""


class Survey:
    def __init__(self, client: Client) -> None:
        self.jobs = Mirror(client, "/apis/batch/v1/jobs", read_job)
        self._pods = Mirror(client, "/api/v1/pods", read_pod)
        self._nodes = Mirror(client, "/api/v1/nodes", read_node)
        self._exempt = Mirror(client, "/api/v1/namespaces", _name_if_exempt)
        self._mirrors = (self.jobs, self._pods, self._nodes, self._exempt)
        self.stories: dict[str, Story] = {}

    def view(self, known: Known, *, ever_managed: bool, reason_for: Callable[[str], str]) -> View:
        """Until gpufund has managed the cluster, it holds only the suspended Jobs that bear its marks."""
        for mirror in self._mirrors:
            mirror.require_current()
        now_s, nodes = int(time.time()), self._nodes.look()[0]
        self._read_jobs(known, now_s)
        foreign = self._read_pods(known, now_s)

        @cache
        def choice(wishes: str) -> tuple[list[Node], frozenset[str] | None]:
            some = allowed(wishes, nodes)
            return some, None if len(some) == len(nodes) else frozenset(node.seen.name for node in some)

        jobs = []
        for name, story in self.stories.items():
            story.advance(known, now_s)
            job = _seen(story, *choice(story.job.wishes), reason_for(name))
            if job.state == State.HELD and not (ever_managed or story.job.is_marked):
                job = replace(job, state=State.RELEASED, awaits="someone to resume it")
            jobs.append(job)
        return View(
            nodes=[
                replace(node.seen, foreign_gpus=node.seen.foreign_gpus + foreign[node.seen.name])
                for node in nodes
            ],
            jobs=jobs,
            unsettled={name for name, story in self.stories.items() if story.is_unsettled},
        )

    def close(self) -> None:
        for mirror in self._mirrors:
            mirror.close()

    def _read_jobs(self, known: Known, now_s: int) -> None:
        exempt, (present, deleted) = set(self._exempt.look()[0]), self.jobs.look()
        for job in (*present, *(each._replace(deleted=True) for each in deleted)):
            if job.asked.id in self.stories:
                self.stories[job.asked.id].job = job
            elif job.asked.namespace not in exempt or job.asked.id in known.jobs:
                self.stories[job.asked.id] = Story(job)
        here = {job.asked.id for job in present}
        for name in self.stories.keys() - here:
            story = self.stories[name]
            story.job = story.job._replace(deleted=True)
            if story.gone_s is None or story.live_pods or name in known.open_stays:
                story.gone_s = now_s
            elif now_s - story.gone_s > REMEMBER_S:
                del self.stories[name]

    def _read_pods(self, known: Known, now_s: int) -> Counter[str]:
        """Returns the GPUs on each node that are held by pods of no Job that gpufund follows."""
        present, deleted = self._pods.look()
        gone = (pod._replace(phase="Failed", ended_s=now_s) if pod.is_live else pod for pod in deleted)
        foreign = Counter[str]()
        for pod in (*present, *gone):
            name = job_id(pod.namespace, pod.job_name, pod.job_uid)
            if name not in self.stories and name in known.open_stays:
                count = sum(each.job_uid == pod.job_uid and each.is_live for each in present)
                self.stories[name] = Story(_orphaned(pod, count or 1))
            if story := self.stories.get(name):
                story.see(pod, now_s)
            elif pod.holds_gpus:
                foreign[pod.node] += pod.gpus
        return foreign


def _seen(story: Story, nodes: list[Node], only_on: frozenset[str] | None, reason: str) -> SeenJob:
    job, state = story.job, story.state
    count, problem = spread(job, nodes)
    return replace(
        job.asked,
        state=state,
        nodes=count,
        only_on=only_on,
        problem=job.asked.problem or (problem if state == State.HELD else ""),
        delay=story.delay,
        broken=story.broken,
        reason=reason,
        stays=tuple(story.stays),
        ending=(job.ending or "cancelled") if state == State.ENDED else "",
    )


def _orphaned(pod: Pod, pods: int) -> Job:
    """A Job that was deleted while nobody watched, from a pod that it left."""
    asked = SeenJob(
        id=job_id(pod.namespace, pod.job_name, pod.job_uid),
        submitted_s=pod.created_s,
        state=State.RUNNING,
        user="",
        gpus=pods * pod.gpus,
        name=pod.job_name,
        namespace=pod.namespace,
    )
    return Job(
        uid=pod.job_uid, asked=asked, pods=pods, run_key=pod.run_key, grace_s=pod.grace_s, deleted=True
    )


def _name_if_exempt(namespace: Object) -> str | None:
    name: str = namespace["metadata"]["name"]
    return name if name == "kube-system" or fields.EXEMPT in fields.labels(namespace) else None
