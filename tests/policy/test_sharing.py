"""Fractions, MIG instances, elastic jobs and guests."""

import pytest

from accounts.base.errors import Refused
from accounts.base.units import GPU, HOUR, MINUTE
from budgets.sizes import Size
from tests.policy.bench import AHEAD, BEHIND, Bench, nodes_of, started


@pytest.mark.parametrize(
    ("typed", "size"),
    [("2", (2000, 0)), (".25", (250, 0)), ("0,5", (500, 0)), ("2 - 8", (2000, 8000)), ("2-2", (2000, 0))],
)
def test_sizes_are_read_as_typed_and_as_shown(typed, size):
    assert Size.parse(typed) == Size.parse(str(Size(*size))) == size


@pytest.mark.parametrize("typed", ["0", "0.0", "1.5", "8-2", "0-2", "0.5-2", "0.0001", "many", ""])
def test_other_sizes_are_refused(typed):
    with pytest.raises(Refused, match="a fraction like"):
        Size.parse(typed)


def test_fractions_fill_one_card_before_they_open_another():
    bench = Bench(nodes_of(2, gpus=2))
    for gpus in (0.5, 0.25, 0.25, 0.25):
        bench.submit("a", gpus)
    cards = [(start.slots[0].node, start.slots[0].card) for start in bench.peek().starts]
    assert cards == [(1, 1), (1, 1), (1, 1), (1, 2)]


def test_no_job_spans_what_is_left_of_two_cards():
    bench = Bench(nodes_of(1, gpus=2))
    jobs = [bench.submit("a", 0.6) for _ in range(3)]
    bench.wait()
    assert set(bench.running) == set(jobs[:2])
    assert "cannot span two such cards" in bench.why(jobs[2])


def test_an_instance_takes_one_job_of_its_own_size_and_others_are_refused_with_the_sizes():
    bench = Bench(nodes_of(1, gpus=1, instances=((-1, 143), (-2, 428))))
    jobs = [bench.submit("a", gpus) for gpus in (0.143, 0.143, 0.428, 0.25, 1)]
    assert started(bench.peek()) == [jobs[0], jobs[2]]
    assert ["one of: 0.143, 0.428" in each.reason for each in bench.engine.result.refusals] == [True, True]


def test_an_elastic_job_starts_at_what_is_free_shrinks_for_funded_work_and_grows_back():
    bench = Bench(1, "ab", {"a": BEHIND, "b": AHEAD})
    elastic = bench.submit("a", 2, most_mgpu=8 * GPU, min_runtime=2 * HOUR)
    bench.wait(10 * MINUTE)
    funded = bench.submit("b", 3, duration=30 * MINUTE)
    bench.wait(MINUTE)
    assert funded in bench.running
    assert bench.running[elastic].protected_until == 2 * HOUR

    bench.wait(3 * HOUR)
    runs = bench.runs_of(elastic)
    assert [(run.mgpu // GPU, run.outcome) for run in runs] == [(8, "resized"), (5, "resized")]
    assert runs[1].end == 2 * HOUR + MINUTE, "it is not restarted to grow while it is protected"
    assert bench.running[elastic].extra_mgpu == 6 * GPU
    assert [run.charged_mgpu_s for run in runs] == [2 * GPU * (run.end - run.start) for run in runs]


def test_an_elastic_job_does_not_restart_for_gpus_that_are_free_only_briefly():
    bench = Bench(1)
    bench.submit("b", 6, duration=10 * MINUTE, min_runtime=10 * MINUTE)
    elastic = bench.submit("a", 2, most_mgpu=8 * GPU, min_runtime=5 * MINUTE)
    for _ in range(12):
        bench.wait(20 * MINUTE)
        bench.submit("b", 6, duration=10 * MINUTE, min_runtime=10 * MINUTE)
    assert not bench.runs_of(elastic)


@pytest.mark.parametrize(("lend_after", "stays"), [("20m", [(30 * MINUTE, HOUR + 1)]), ("0", [])])
def test_a_guest_runs_while_the_holder_idles_and_adds_no_time(lend_after, stays):
    bench = Bench(nodes_of(1, gpus=1), lend_after=lend_after)
    holder = bench.submit("a", 1, min_runtime=2 * HOUR, idle=range(10 * MINUTE, HOUR))
    guest = bench.submit("b", 0.5, min_runtime=0)
    bench.wait(90 * MINUTE)
    assert [(run.start, run.end) for run in bench.runs_of(guest)] == stays
    assert not bench.runs_of(holder)
    assert bench.snapshot().balances.held[bench.ids["b"]] == 0
