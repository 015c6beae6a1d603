import gzip
import json
from contextlib import suppress
from random import Random
from zoneinfo import ZoneInfo

import pytest

from accounts.base.errors import Refused
from scheduling.imports import sacct_json
from scheduling.imports.notation import Tres, read_tres
from scheduling.imports.records import Found, NameLine, Problem, Step, as_record
from scheduling.imports.sacctmgr import gather, percentages, read_associations
from tests.imports.files import COLUMNS, DUMP, at, job, read, records, text

JOBS = [
    job(1),
    job("2_0", 5, 9, JobIDRaw="3", gpus=16, nodes=2, State="CANCELLED by 1001"),
    job("2_[1-9%2]", None, 30, submit=5, JobIDRaw="2", State="CANCELLED", NodeList="None assigned"),
    job("4+1", 7, None, JobIDRaw="5", State="RUNNING"),
]


def facts(found):
    return [each._replace(line=0, name="") for each in found]


def as_json(rows, *, wrapped):
    """As Slurm 23.02 and later write it if `wrapped`, and otherwise as 21.08 and 22.05 do."""

    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0} if wrapped else value

    def one(each):
        group, _, index = each.job_id.replace("+", "_").partition("_")
        array, het = ((int(group), int(index)) if joint in each.job_id else (0, None) for joint in "_+")
        counts = {("cpu", ""): each.cpus, ("mem", ""): each.memory_mb, ("node", ""): each.nodes}
        counts |= {("gres", "gpu"): each.gpus, ("gres", "gpu:h100"): each.gpus, ("energy", ""): -2}
        tres = [{"type": kind, "name": name or None, "count": n} for (kind, name), n in counts.items()]
        times = {"submission": each.submit_s, "start": each.start_s, "end": each.end_s, "limit": number(600)}
        return {
            "job_id": int(each.raw_id),
            "user": each.user,
            "account": each.account,
            "name": 'a "jobs": [\n',
            "array": {"job_id": array[0], "task_id": number(array[1])},
            "het": {"job_id": het[0], "job_offset": number(het[1])},
            "state": {"current": [each.state] if wrapped else each.state},
            "tres": {"requested": tres, "allocated": tres if each.start_s else []},
            "time": times,
            "nodes": each.node_list,
        }

    return json.dumps({"meta": {"command": ["sacct"]}, "jobs": list(map(one, rows)), "errors": []}, indent=1)


def test_arrays_parts_and_jobs_that_never_ran_or_still_run_are_told_apart():
    found = records(text(JOBS))
    assert [(each.job_id, each.state, each.gpus, bool(each.start_s), each.is_open) for each in found] == [
        ("1", "COMPLETED", 4, True, False),
        ("2_0", "CANCELLED", 16, True, False),
        ("2", "CANCELLED", 4, False, False),
        ("4+1", "RUNNING", 4, True, True),
    ]
    assert (found[0].start_s, found[0].end_s) == (at(0).timestamp(), at(60).timestamp())


@pytest.mark.parametrize(
    ("tres", "expected"),
    [
        ("gres/gpu:a100=2,gres/gpu:h100=1,mem=1.50T", Tres(gpus=3, memory_mb=1536 * 1024)),
        ("gres/gpu=1K,gres/gpu:h100=8,gres/gpumem=80G,gres/gpuutil=90,node=128", Tres(gpus=1024, nodes=128)),
        ("cpu=4,mem=500M,gres/shard=2", Tres(cpus=4, memory_mb=500)),
    ],
)
def test_gpus_are_counted_once(tres, expected):
    assert read_tres(tres) == expected


@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", "^|^", " "])
@pytest.mark.parametrize("header", [True, False])
def test_order_delimiter_and_awkward_names_change_no_job(delimiter, header):
    random, expected = Random(1), facts(records(text(JOBS)))
    for _ in range(40):
        columns = random.sample(COLUMNS, len(COLUMNS))
        pieces = ["a", "b c", "\n", "x\ny", delimiter, f"p{delimiter}q", "é"]
        names = ["".join(["n", *random.choices(pieces, k=random.randrange(4)), "z"]) for _ in JOBS]
        if "JobName" in (columns[0], columns[-1]) or "Comment" in (columns[0], columns[-1]):
            names = [name.replace("\n", "") for name in names]
        jobs = [each | {"JobName": name} for each, name in zip(JOBS, names, strict=True)]
        data = text(jobs, columns, delimiter, header=header)
        items = read(data, fields=",".join(columns), delimiter=delimiter)
        found = [each.record._replace(node_list="") for each in items if isinstance(each, Found)]
        unsure = [each for each in items if isinstance(each, Problem)]
        assert all("two ways" in each.cause for each in unsure), (unsure, data)
        assert len(found) + len(unsure) == len(JOBS), data
        assert set(facts(found)) <= {each._replace(node_list="") for each in expected}, data


def test_a_last_column_may_hold_the_delimiter_and_newlines_and_steps_are_passed_over():
    items = read(text([job(1, JobName="a|b\nc|d"), job("1.batch", User=""), job(2, Comment="x\n\ny")]))
    assert [type(each) for each in items] == [NameLine, Found, Step, Found]
    assert [(each.record.line, each.record.name) for each in items[1::2]] == [(2, "a|b c|d"), (5, "train")]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: gzip.compress(data.encode()),
        lambda data: data.replace("\n", "\r\n").encode("utf-16"),
        lambda data: f"\ufeff$ sacct -P\n\n{data}\n\n".encode(),
        lambda data: data.replace("\n", "|\n").encode(),
        lambda data: "".join('"' + line.replace("|", '","') + '"\n' for line in data.splitlines()).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(save):
    assert facts(records(save(text(JOBS)))) == facts(records(text(JOBS)))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (text([job(2, Start="03/04/30 09:00")], header=False), "Start '03/04/30 09:00' is not a time"),
        (text([job(2, AllocTRES="gres/gpu=many")], header=False), "AllocTRES 'gres/gpu=many'"),
        (text([job(2, AllocTRES="")], header=False), "what it was allocated is missing"),
        (text([job(2, State="CANCELLED+")], header=False), "State 'CANCELLED+'"),
        ("2|2|lab|gp\n", "It has 4 fields, and should have 16"),
    ],
)
def test_a_bad_row_is_reported_by_line_and_its_neighbours_are_read(row, cause):
    first, bad, last = read(text([job(1)]) + row + text([job(3)], header=False))
    assert (first.record.job_id, first.record.name, bad.line, last.record.job_id) == ("1", "train", 3, "3")
    assert cause in bad.cause


@pytest.mark.parametrize(
    ("data", "remedy"),
    [
        ("", "is empty"),
        (text(JOBS, header=False), "--fields"),
        (text(JOBS, COLUMNS[:-3]), "lack AllocTRES"),
        ("JobID           JobName  Partition\n------------ ---------- ----------\n", "with -P"),
        ('{"associations": []}', "no list of jobs"),
        (gzip.compress(text(JOBS).encode())[:-20], "cut short"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_remedy(data, remedy):
    with pytest.raises(Refused, match=remedy):
        read(data)


def test_the_hour_that_autumn_repeats_is_settled_by_the_elapsed_time_or_reported():
    def one(start, end, elapsed):
        row = job(1, Submit="2029-10-28T01:00:00", Start=start, End=end, ElapsedRaw=elapsed)
        return read(text([row], ("ElapsedRaw", *COLUMNS)), zone=ZoneInfo("Europe/Oslo"))[0]

    for elapsed_s in (5400, 9000):
        record = one("2029-10-28T02:30:00", "2029-10-28T04:00:00", str(elapsed_s)).record
        assert record.end_s - record.start_s == elapsed_s
    assert "clocks repeated" in one("2029-10-28T02:30:00", "2029-10-28T04:00:00", "").cause
    assert "clocks skipped" in one("2030-03-31T02:30:00", "2030-03-31T04:00:00", "60").cause


@pytest.mark.parametrize("wrapped", [False, True])
def test_json_of_old_and_new_releases_agrees_with_the_text_across_chunks(wrapped, monkeypatch):
    monkeypatch.setattr(sacct_json, "CHUNK", 7)
    expected = records(text(JOBS))
    data = as_json(expected, wrapped=wrapped)
    assert facts(records(data + data)) == facts(expected) * 2
    *whole, cut = read(data[: data.rindex('"job_id": 5')])
    assert (len(whole), data.splitlines()[cut.line - 1]) == (3, "  {")
    assert "ends before" in cut.cause
    assert read(data.replace('"time"', '"tine"', 1))[0] == Problem(
        whole[0].record.line, "The job lacks 'time'."
    )


def damaged(data, random):
    for _ in range(random.randrange(1, 4)):
        start = random.randrange(len(data))
        junk = random.choice(
            ["", "|", "\n", '"', "'", "-1", "9" * 30, "null", "[]", "{", ":", "\0", "²", "1e999"]
        )
        data = data[:start] + junk + data[start + random.choice([0, 1, 2, 9]) :]
    return data


def test_damaged_files_give_records_problems_or_a_refusal_and_never_crash():
    random, kinds = Random(2), set()
    for data in (text(JOBS), text(JOBS, delimiter=","), as_json(records(text(JOBS)), wrapped=True)) * 300:
        with suppress(Refused):
            items = read(damaged(data, random))
            kinds |= set(map(type, items))
            assert all(as_record(list(each.record)) for each in items if isinstance(each, Found))
    assert kinds >= {Found, Problem}
    for data in (DUMP, "Account|User|Share\nroot||1\n a||2\n  b||parent\n  b|kim|1\n") * 300:
        with suppress(Refused):
            shares = percentages(gather(read_associations(damaged(data, random), "f"), "f"))
            assert all(0 <= each <= 100 for each in shares.values())
