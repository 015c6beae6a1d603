"""Where samples come from: the real pynvml binding on a stand-in library, and dcgm-exporter."""

import json
import os
import subprocess
import sys

import pytest

from accounts.base.errors import Refused
from gpufund.agent.dcgm_meter import DcgmMeter
from gpufund.agent.owners import name_of
from gpufund.agent.workloads import workload_of
from tests.agent.nvml import build_stand_in

SAMPLE = """
import json, os, pathlib, sys
from gpufund.agent.gpus import NvmlGpus
from gpufund.agent.nvml_meter import NvmlMeter
meter = NvmlMeter(NvmlGpus(), by_instance="BY_INSTANCE" in os.environ)
os.environ["STAND_IN_GPUS"] = sys.argv[1]
first, calm = meter.read(), meter.has_news()
pathlib.Path(os.environ["STAND_IN_XID"]).write_text("0 79")
print(json.dumps([first, [calm, meter.has_news()], meter.read(), meter.read()]))
"""


def sample(folder, gpus, *flags):
    driver = build_stand_in(folder, *flags)
    driver |= {"STAND_IN_GPUS": "i" * len(gpus), "STAND_IN_XID": str(folder / "xid")}
    return json.loads(subprocess.check_output([sys.executable, "-c", SAMPLE, gpus], env=os.environ | driver))


def known(reading):
    return {key: value for key, value in reading.items() if value not in (None, "", [])}


def test_an_agent_samples_each_instance_as_a_gpu_with_the_faults_of_its_card(tmp_path, monkeypatch):
    monkeypatch.setenv("BY_INSTANCE", "1")
    readings = sample(tmp_path, "mi")[2]
    assert [(each["uuid"], each["utilisation"], each["xids"]) for each in readings] == [
        ("MIG-stand-in-0", 20, [79]),
        ("MIG-stand-in-2", 60, [79]),
        ("GPU-stand-in-1", 0, []),
    ]


def test_each_kind_of_card_gives_what_it_can(tmp_path):
    first, news, (busy, hopper, split, old, lost, remapping, resetting), third = sample(tmp_path, "bhmolra")
    process = busy.pop("processes")[0]
    assert known(busy) == {
        "uuid": "GPU-stand-in-0",
        "index": 0,
        "utilisation": 90,
        "memory_used_mb": 1024,
        "power_w": 250.5,
        "energy_mj": 7_000_000,
        "temperature_c": 61,
        "throttling": 4,
        "xids": [79],
        "ecc_corrected": 3,
        "ecc_uncorrected": 0,
    }
    assert (process["user"], process["memory_mb"], process["utilisation"]) == (name_of(os.getuid()), 1024, 85)
    assert news == [False, True]
    assert third[0]["xids"] == []
    assert first[1]["sm_activity"] is None
    assert (hopper["sm_activity"], hopper["tensor_activity"]) == (12, 4)
    assert split["utilisation"] is None
    assert [known(each) for each in split["instances"]] == [
        {"id": n, "slices": n, "utilisation": 20 * n, "sm_activity": 20 * n, "memory_used_mb": 1024}
        for n in (1, 3)
    ]
    assert known(old) == {"uuid": "GPU-stand-in-3", "index": 3, "memory_used_mb": 1536, "temperature_c": 61}
    assert known(lost) == {"uuid": "GPU-stand-in-4", "index": 4, "fault": "It has fallen off the bus."}
    assert "remapped" in remapping["fault"]
    assert "recovery action 1" in resetting["fault"]


def test_a_driver_that_lacks_most_calls_still_gives_the_basics(tmp_path):
    _, news, (reading,), _ = sample(tmp_path, "h", "-DBEFORE_MIG")
    assert set(known(reading)) == {
        "uuid",
        "index",
        "utilisation",
        "memory_used_mb",
        "power_w",
        "temperature_c",
    }
    assert news == [False, False]


POD = "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.mark.parametrize(
    ("cgroup", "environ", "workload"),
    [
        ("0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_0", "SLURM_JOB_ID=1", "42"),
        ("4:devices:/slurm_gpu7/uid_1000/job_43/step_batch", "", "43"),
        ("0::/system.slice/slurmd.service", "A=1\0SLURM_JOB_ID=44\0", "44"),
        (f"0::/kubepods/burstable/pod{POD}/abc", "", POD),
        (f"0::/kubepods.slice/kubepods-pod{POD.replace('-', '_')}.slice/cri-abc.scope", "", POD),
        ("0::/user.slice/job_7", "OLD_SLURM_JOB_ID=3", ""),
    ],
)
def test_a_process_shows_its_slurm_job_or_pod(tmp_path, cgroup, environ, workload):
    (tmp_path / "cgroup").write_text(cgroup)
    (tmp_path / "environ").write_text(environ)
    assert workload_of(tmp_path) == workload


def scrape(xid=0):
    whole = 'gpu="0",UUID="GPU-a",modelName="T4",hpc_job="42"'
    small, large = (f'gpu="1",UUID="GPU-b",GPU_I_PROFILE="{n}g.5gb",GPU_I_ID="{n + 6}"' for n in (1, 3))
    return f"""
# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION counter
DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{{whole}}} 9000
DCGM_FI_DEV_GPU_UTIL{{{whole}}} 37
DCGM_FI_DEV_GPU_TEMP{{{whole}}} 2147483634
DCGM_FI_DEV_POWER_USAGE{{{whole}}} 140737488355330
DCGM_FI_PROF_SM_ACTIVE{{{whole}}} NaN
DCGM_FI_DEV_FB_USED{{{whole}}} 100
DCGM_FI_DEV_FB_FREE{{{whole}}} 900
DCGM_FI_DEV_XID_ERRORS{{{whole}}} {xid}
DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{small}}} 1
DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{large}}} 0
DCGM_FI_DEV_POWER_USAGE{{{small}}} 116
DCGM_FI_DEV_POWER_USAGE{{{large}}} 116
DCGM_FI_DEV_ROW_REMAP_FAILURE{{{large}}} 1
""".encode()


def exporter(monkeypatch, *answers):
    left = iter(answers)
    monkeypatch.setattr(DcgmMeter, "_scrape", lambda self: next(left))
    return DcgmMeter("localhost:9400")


def test_a_scrape_gives_whole_and_split_cards_and_only_new_xids(monkeypatch):
    meter = exporter(monkeypatch, scrape(48), scrape(48), scrape(79), scrape(79))
    whole, split = meter.read()
    assert known(whole) == {
        "uuid": "GPU-a",
        "index": 0,
        "utilisation": 37,
        "energy_mj": 9000,
        "memory_used_mb": 100,
        "processes": [{"workload": "42"}],
    }
    assert (split["utilisation"], split["power_w"]) == (None, 116)
    assert "failed to remap" in split["fault"]
    assert [(each["slices"], each["utilisation"]) for each in split["instances"]] == [(1, 100), (3, 0)]
    assert [(each["model"], each["memory_mb"]) for each in meter.devices()] == [("T4", 1000), ("", 0)]
    assert [meter.read()[0]["xids"] for _ in range(2)] == [[79], []]


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"<p>Not here</p>", "text format"), (b"up 1\n", "shows no GPU")]
)
def test_something_that_is_no_exporter_is_refused(monkeypatch, answer, cause):
    with pytest.raises(Refused, match=cause):
        exporter(monkeypatch, answer)
