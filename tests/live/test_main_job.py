"""GPU time is budgeted, scheduled, preempted and charged, with real processes."""

from datetime import datetime

from tests.waiting import lines_in

COUNTS_AND_SAVES = """
saved="$GPUFUND_CHECKPOINT_DIR/step"
if [ -f "$saved" ]; then echo "resumed from step $(cat "$saved")"; sleep 1; exit; fi
step=0
trap 'echo $step > "$saved"; echo "saved at step $step" | tee saved; exit 1' TERM
while :; do step=$((step + 1)); echo "$CUDA_VISIBLE_DEVICES" >> steps; sleep 0.1; done
"""
NOTES_ITS_WARNING = """
trap 'date +%s > warned; exit' TERM
echo $GPUFUND_PROTECTED_UNTIL > protected
while :; do sleep 0.1; done
"""


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def test_funded_work_preempts_spare_work_waits_out_protection_and_alone_is_charged(site):
    site.up("--simulated-gpus 2")
    site.run("pool set default min_runtime_floor=1s window=2m quick_lane=0")
    (site.work / "shares.csv").write_text("account,share\nlanguage,45\nvision,45\nspare,10\n")
    site.run("budget apply shares.csv --reason test --yes")

    filler = site.submit("--gpus 2 --account spare --unprotected --resumable", COUNTS_AND_SAVES)
    assert len(set(lines_in(site.work / "steps", 10)[0].split(","))) == 2
    first = site.submit("--gpus 2 --account language --min-runtime 6s --resumable", NOTES_ITS_WARNING)
    [protected_until] = lines_in(site.work / "protected")
    second = site.submit("--gpus 2 --account vision --min-runtime 3s", "sleep 3")
    lines_in(site.work / "warned")
    site.run(f"cancel {first}")

    before, after = site.job_when(filler, "succeeded")["runs"]
    [first_run] = site.job_when(first, "cancelled")["runs"]
    [second_run] = site.job_when(second, "succeeded")["runs"]
    runs = [before, first_run, second_run, after]
    assert [run["outcome"] for run in runs] == ["preempted", "preempted", "finished", "finished"]
    edges = [moment(run[edge]) for run in runs for edge in ("start", "end")]
    assert edges == sorted(edges)

    assert int(*lines_in(site.work / "warned")) >= int(protected_until)
    assert moment(first_run["end"]) - moment(first_run["start"]) >= 6
    step = lines_in(site.work / "saved")[0].split()[-1]
    assert f"resumed from step {step}\n" in site.run(f"logs {filler}")

    for run in runs:
        assert run["gpu_seconds"] == 2 * (moment(run["end"]) - moment(run["start"])) > 0
    assert [run["charged_gpu_seconds"] for run in runs] == [
        0,
        first_run["gpu_seconds"],
        second_run["gpu_seconds"],
        0,
    ]
    assert site.usage() == {
        "language": (first_run["gpu_seconds"], first_run["gpu_seconds"]),
        "vision": (second_run["gpu_seconds"], second_run["gpu_seconds"]),
        "spare": (before["gpu_seconds"] + after["gpu_seconds"], 0),
    }
