"""Writes scenarios and results as the tables that other tools read, whole or not at all."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from accounts.base.errors import Refused
from accounts.base.units import GPU
from budgets.rules import SETTINGS, Rules
from budgets.sizes import Size
from scheduling.simulator.result import Result
from scheduling.simulator.scenario import Scenario, Work

SCENARIO_FILES = ("nodes.csv", "budgets.csv", "jobs.csv", "scenario.toml")
RESULT_FILES = ("runs.csv", "promises.csv", "refused.csv")


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder in which to write the named files. They move to `folder` only if all goes well.

    A folder that could not take them is refused on entry, before the work that makes them.
    """
    for name in names:
        if (folder / name).is_dir():
            raise Refused(
                f"{folder / name} is a folder, where a file must go. Move it, or name another place."
            )
        _writable_ancestor((folder / name).parent)
    with TemporaryDirectory(prefix=".gpufund-", dir=_writable_ancestor(folder)) as scratch:
        for name in names:
            Path(scratch, name).parent.mkdir(exist_ok=True)
        try:
            yield Path(scratch)
        except OSError as error:
            raise Refused(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).replace(folder / name)


def _writable_ancestor(folder: Path) -> Path:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise Refused(f"{existing} is not a folder. Name a folder, or a new path.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise Refused(f"Cannot write to {existing}. Name a folder that you may write to.")
    return existing


def check_holds_no_scenario(folder: Path) -> None:
    for name in SCENARIO_FILES:
        if os.path.lexists(folder / name):
            raise Refused(f"{folder / name} exists already. Name a new folder, or remove the old scenario.")


def write_scenario(scenario: Scenario, folder: Path) -> None:
    """Write the four files that `read_scenario` reads. It never replaces a scenario."""
    check_holds_no_scenario(folder)
    branches = scenario.tree.branches
    with staged(folder, SCENARIO_FILES) as scratch:
        write_table(
            scratch / "nodes.csv",
            ("node", "gpus", "rack"),
            ((node.name, node.mgpu // GPU, node.rack) for node in scenario.nodes),
        )
        write_table(
            scratch / "budgets.csv",
            ("account", "share"),
            ((branch.path, f"{branch.share.normalize():f}") for branch in branches.values()),
        )
        write_table(
            scratch / "jobs.csv",
            (
                *("job", "submitted", "user", "account", "gpus", "duration", "min_runtime", "time_limit"),
                *("priority", "interactive", "idle_from", "idle_for", "saves", "restart"),
            ),
            (_job_row(work, branches[work.job.account].path) for work in scenario.work),
        )
        lines = [f"{key} = {value}\n" for key, value in _settings(scenario).items()]
        (scratch / "scenario.toml").write_text("".join(lines), encoding="utf-8")


def _job_row(work: Work, account: str) -> tuple[object, ...]:
    job, needs = work.job, work.job.needs
    return (
        *(work.name, job.submitted, work.user, account, str(Size(needs.mgpu, needs.most_mgpu))),
        *(work.duration_s, needs.min_runtime_s, job.time_limit_s),
        *(job.priority, "yes" if job.interactive else "no", work.idle.start, len(work.idle)),
        *(job.saves_every_s or "warned" if needs.resumable else "never", job.restart_s),
    )


def _settings(scenario: Scenario) -> dict[str, object]:
    """The five that every scenario states, and any other that is not at its default."""
    values: dict[str, object] = {"horizon": scenario.horizon_s}
    for key, setting in SETTINGS.items():
        value = scenario.rules.value(key)
        if key in ("window", "overdraft", "grace", "restart_cost") or value != Rules().value(key):
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            values[key] = str(value) if is_number else json.dumps(setting.show(value), ensure_ascii=False)
    if scenario.pass_interval_s != Scenario("", (), scenario.tree, (), 0).pass_interval_s:
        values["pass_interval"] = scenario.pass_interval_s
    return values


def write_result(result: Result, folder: Path) -> None:
    names = {node.id: node.name for node in result.scenario.nodes}
    write_table(
        folder / "runs.csv",
        ("job", "start", "end", "outcome", "protected", "charged", "nodes"),
        (
            (
                *(run.work.name, run.start, run.end, run.outcome, run.protected_s, run.charged_mgpu_s // GPU),
                " ".join(f"{names[node]}:{Size(mgpu)}" for node, mgpu in run.held),
            )
            for run in result.runs
        ),
    )
    write_table(
        folder / "promises.csv",
        ("job", "made", "start_by"),
        ((promise.work.name, promise.made, promise.start_by) for promise in result.promises),
    )
    write_table(
        folder / "refused.csv",
        ("job", "ran_unprotected", "reason"),
        ((each.work.name, "yes" if each.resubmitted else "no", each.reason) for each in result.refusals),
    )


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def write_json(path: Path, data: object) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
