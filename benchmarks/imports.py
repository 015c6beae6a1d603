"""Imports made-up `sacct` rows into a new `gpufund up`. It fails if a million miss a target.

Every row is an ended job with GPUs, which is the costliest kind. `DATABASE_URL` may name an empty database.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil

from accounts.base.units import DAY, HOUR
from benchmarks.measure import print_header, print_row

COMMAND = str(Path(sys.executable).with_name("gpufund"))
FULL_SIZE, MOST_S, MOST_MB = 1_000_000, 180, 500
HEADER = "JobID|JobIDRaw|Cluster|User|Account|State|ExitCode|Submit|Start|End|TimelimitRaw|NodeList|"
HEADER += "AllocTRES|JobName"


def write_rows(path: Path, rows: int) -> int:
    """A million take a year. Most run for minutes, and some for days. Returns their GPU-seconds."""
    random, total = Random(1), 0
    origin_s = int(time.time()) - 30 * rows - 4 * DAY
    with path.open("w") as file:
        print(HEADER, file=file)
        for number in range(1, rows + 1):
            submit_s, user = origin_s + 30 * number, random.randrange(300)
            start_s = submit_s + int(random.expovariate(1 / 600))
            end_s = start_s + min(int(random.lognormvariate(6.7, 1.7)), 72 * HOUR)
            gpus = random.choice((1, 1, 1, 1, 2, 4, 8, 8, 16, 64))
            total += gpus * (end_s - start_s)
            times = (
                time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(each)) for each in (submit_s, start_s, end_s)
            )
            tres = (
                f"cpu={8 * gpus},gres/gpu:h100={gpus},gres/gpu={gpus},mem={64 * gpus}G,node={-(-gpus // 8)}"
            )
            owner = (f"user{user}", f"team{user % 40}")
            cells = (number, number, "lab", *owner, "COMPLETED", "0:0", *times, 4320, "n1", tres, "train")
            print(*cells, sep="|", file=file)
    return total


def measure(file: Path, server: psutil.Process) -> tuple[dict[str, int], float, float, float]:
    """The command's counts, its wall and CPU seconds with the server's, and their peak megabytes together."""
    began_s, server_s = time.monotonic(), sum(server.cpu_times()[:2])
    line = [COMMAND, "import", "sacct", str(file), "--timezone", "UTC", "--json"]
    command, peak, command_s = psutil.Popen(line, stdout=subprocess.PIPE), 0, 0.0
    while command.poll() is None:
        peak = max(peak, server.memory_info().rss + command.memory_info().rss)
        command_s = sum(command.cpu_times()[:2])
        time.sleep(0.1)
    if command.returncode:
        sys.exit("The import failed.")
    cpu_s = command_s + sum(server.cpu_times()[:2]) - server_s
    return json.load(command.stdout), time.monotonic() - began_s, cpu_s, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=FULL_SIZE)
    parser.add_argument("--port", default="0")
    parser.add_argument("--again", action="store_true", help="Also time a second import of the same file.")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ.update(GPUFUND_HOME=f"{folder}/home", GPUFUND_URL="", GPUFUND_TOKEN="")
        file = Path(folder, "sacct.psv")
        expected = write_rows(file, options.rows)
        server = psutil.Popen([COMMAND, "up", "--port", options.port, "--no-agent"], stdout=subprocess.PIPE)
        try:
            if not any(b"Ctrl-C" in line for line in server.stdout):
                sys.exit("gpufund up did not start.")
            results = [measure(file, server) for _ in range(1 + options.again)]
        finally:
            server.terminate()
            server.wait()
    print_header(f"{options.rows:,} rows", "Time", "CPU time", "Memory, command and service")
    for what, (_, wall_s, cpu_s, megabytes) in zip(("First import", "Again"), results, strict=False):
        print_row(what, f"{wall_s:.1f} s", f"{cpu_s:.1f} s", f"{megabytes:.0f} MB")
    if sum(counts["gpu_seconds"] for counts, *_ in results) != expected:
        sys.exit("What was booked is not what the file holds.")
    _, wall_s, _, megabytes = results[0]
    if options.rows <= FULL_SIZE and (wall_s > MOST_S or megabytes > MOST_MB):
        sys.exit(f"Missed: the targets are {MOST_S} s and {MOST_MB} MB.")


if __name__ == "__main__":
    main()
