"""A program that imports from the last release goes on working."""

import inspect
import subprocess
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from accounts.base.units import HOUR
from accounts.moved import MODULES
from scheduling.policy.draft import Draft
from tests.policy.bench import AHEAD, BEHIND, Bench


def broken(line):
    place, *parameters = line.split()
    module, name = place.split(":")
    found = reduce(getattr, name.split("."), import_module(module))
    if not inspect.isfunction(found := getattr(found, "__func__", found)):
        return inspect.ismodule(found)
    now = inspect.signature(found).parameters
    named = [key for key, each in now.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    positional = [each for each in parameters if not each.endswith("=")]
    added = set(named) - {each.removesuffix("=") for each in parameters}
    return (
        named[: len(positional)] != positional
        or len(named) - len(added) < len(parameters)
        or any(now[key].default is inspect.Parameter.empty for key in added)
    )


def test_every_function_and_class_imports_from_where_it_was_and_takes_what_it_took():
    lines = Path(__file__).with_name("released_names.txt").read_text().splitlines()
    assert [line for line in lines if broken(line)] == []


@pytest.mark.parametrize("old", ["accounts.clock", "scheduling.live.passes", "gpufund.upkeep.doctor"])
def test_a_module_that_moved_is_the_same_object_by_either_path(old):
    assert import_module(old) is import_module(MODULES[old])


@pytest.mark.parametrize(
    "statement",
    [
        "from budgets.units import HOUR",
        "from scheduling.backends import protocol; protocol.Launch",
        "import gpufund.upkeep",
    ],
)
def test_an_old_path_works_as_a_programs_first_import(statement):
    subprocess.run([sys.executable, "-c", statement], check=True)


def test_a_module_that_became_a_package_keeps_its_names_and_gains_no_others():
    from budgets import ledger

    assert ledger.book is import_module("budgets.ledger.entries").book
    assert not hasattr(ledger, "nothing")


def test_a_parameter_that_is_gone_renamed_or_newly_required_is_noticed():
    place = "budgets.arithmetic:balances"
    assert not broken(f"{place} tree healthy_mgpu_s periods")
    assert broken(f"{place} tree healthy_mgpu_s")
    assert broken(f"{place} tree healthy periods")
    assert broken(f"{place} tree healthy_mgpu_s periods granted gone=")


def test_the_steps_of_the_first_policy_still_make_a_plan():
    from scheduling.policy import claims, funded, order, placement, promising, quick, spare

    bench = Bench(3, "ab", {"a": AHEAD, "b": BEHIND})
    victim = bench.hold("a", 8, on=[1])
    bench.hold("a", 8, on=[2], protected_for=HOUR), bench.hold("b", 6, on=[3], protected_for=HOUR)
    large, filler = bench.submit("b", 8), bench.submit("a", 1, min_runtime=0)
    debugging = bench.submit("a", 1, min_runtime=600, time_limit=600)
    later = bench.submit("b", 8)
    draft = Draft(bench.snapshot())
    job, run = draft.queue.jobs[large], draft.holdings.runs[victim]

    assert funded.first_payable(draft, 2) == draft.first(2, [draft.queue.funded[2]]) == job
    assert (draft.books.is_short(2), draft.books.outranks(2, 1, 0.05)) == (True, True)
    assert draft.books.pool_had == (AHEAD + BEHIND) / 2
    assert claims.yields_to(draft, job, run)
    assert claims.exposed_by(draft, claims.claims_of(draft, 2, 8000, claims.exposed_targets(draft))) == [run]
    assert placement.loss(draft, run) == 8000 * 180
    visited = []
    order.by_tree(draft.tree, [1, 2], order.SpareStandings(draft), visited.append)
    assert visited == [2, 1]

    quick.QuickStep(draft).run()
    spare.SpareStep(draft).run()
    assert [each.job for each in draft.finish(None).starts] == [debugging, filler]
    funded.FundedStep(draft).run([2])
    assert [(each.job, each.for_job) for each in draft.finish(None).preemptions] == [(victim, large)]
    assert later in draft.room.promises or promising.make_promise(draft, draft.queue.jobs[later])
