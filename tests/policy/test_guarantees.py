"""The guarantees, checked at every pass of random histories. A failure names the seed that repeats it."""

import os
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random
from typing import NamedTuple

import pytest

from accounts.base.units import DAY, GPU
from scheduling.policy import (
    Holdings,
    Plan,
    Queue,
    Slot,
    Snapshot,
    explain_wait,
    plan,
    queue_order,
    standings,
)
from scheduling.policy.books import Books, price
from scheduling.policy.layout import slot_on
from tests.policy.bench import Bench
from tests.policy.worlds import Troubled, crowded_scenario, random_scenario

SEEDS = range(int(os.environ.get("GPUFUND_TEST_SEEDS", 60)))


class Pass(NamedTuple):
    seed: int
    before: Snapshot
    plan: Plan
    after: Snapshot


def frozen(snapshot, shuffle=lambda items: items):
    """The same facts, indexed afresh, so that the replay cannot change them."""
    holdings = snapshot.holdings
    nodes = [replace(node, vacated=holdings.vacated.get(node.id)) for node in holdings.nodes.values()]
    nodes, runs = shuffle(nodes), shuffle(list(holdings.runs.values()))
    return replace(
        snapshot,
        holdings=Holdings(nodes, runs, snapshot.now),
        queue=Queue(shuffle(list(snapshot.queue.jobs.values()))),
        promises=shuffle(list(snapshot.promises)),
        loans=shuffle(list(snapshot.loans)),
        member_use=dict(snapshot.member_use),
        lane_use=dict(snapshot.lane_use),
    )


@cache
def history(seed):
    seen, passes = [], []

    def watched(snapshot, *, urgent_only=False):
        seen[:] = frozen(snapshot), plan(snapshot)
        return seen[1]

    engine = Troubled(crowded_scenario(seed) if seed % 60 == 59 else random_scenario(seed), watched, seed)
    for _ in engine.steps():
        if seen[1] or engine.result.passes % 20 == 0:
            passes.append(Pass(seed, *seen, frozen(engine.with_grants(engine.world.snapshot(engine.now)))))
    return passes, engine.finish(), bool(engine.outage)


def passes():
    return [each for seed in SEEDS for each in history(seed)[0]]


def overfills(node, slots):
    """A shared card counts whole, and holds up to one GPU. An instance holds one job of its size."""
    sizes, loads = dict(node.instances), Counter()
    for slot in slots:
        loads[slot.card] += slot.mgpu
    whole = loads.pop(0, 0) + sum(sizes.values()) + GPU * sum(card > 0 for card in loads)
    return (
        whole > node.mgpu - node.down_mgpu
        or any(load > GPU if card > 0 else load != sizes[card] for card, load in loads.items())
        or sum(slot.cpus for slot in slots) > node.cpus
        or sum(slot.memory_mb for slot in slots) > node.memory_mb
    )


def slots_of(run, *, leaving=True):
    extra_mgpu = run.extra_mgpu + leaving * run.leaving_mgpu
    return [*run.slots, Slot(run.slots[0].node, extra_mgpu)]


def test_the_histories_reach_every_kind_of_decision():
    plans = [each.plan for each in passes()]
    reasons = " ".join(each.reason for decided in plans for each in decided.preemptions + decided.funding)
    for kind in (
        "funded job",
        "quick job",
        "a promise",
        "Moved",
        "after a turn",
        "within that job's offer",
        "drained",
        "Now un",
        "again",
    ):
        assert kind in reasons
    assert {slot.card for decided in plans for start in decided.starts for slot in start.slots} > {
        -1,
        0,
        1,
        2,
    }
    assert {each.for_job is None for decided in plans for each in decided.resizes} == {True, False}
    assert any(decided.recalls for decided in plans)
    assert any(len(start.slots) > 1 for decided in plans for start in decided.starts)


def test_g1_no_gpu_is_given_out_twice_and_jobs_start_whole():
    for seed, before, decided, after in passes():
        for node in after.holdings.nodes.values():
            slots = [
                slot for run in after.holdings.runs.values() for slot in slots_of(run) if slot.node == node.id
            ]
            assert not overfills(node, slots), seed
        for start in decided.starts:
            needs = before.queue.jobs[start.job].needs
            assert sum(slot.mgpu for slot in start.slots) == needs.mgpu, seed
            assert sum(slot.cpus for slot in start.slots) >= needs.cpus, seed
            assert not needs.barred & {slot.node for slot in start.slots}, seed
            assert len(start.slots) == 1 or not needs.one_node, seed


def test_g2_no_protected_run_is_warned_or_loses_its_funding():
    for seed, before, decided, _ in passes():
        for each in (*decided.preemptions, *decided.funding):
            run = before.holdings.runs[each.job]
            assert run.protected_until <= before.now, seed
            assert not run.stopping, seed
        for each in decided.resizes:
            run = before.holdings.runs[each.job]
            assert run.protected_until <= before.now or each.extra_mgpu < run.extra_mgpu, seed
            assert 0 <= each.extra_mgpu <= run.job.needs.most_mgpu - run.job.needs.mgpu, seed


def test_g3_nobody_is_pledged_more_than_budget_overdraft_and_grants():
    for seed, before, _, after in passes():
        was, now = standings(before), standings(after)
        for place, figures in now.items():
            if figures.pledged > was[place].pledged:
                limit = figures.budget * (1 + after.rules.overdraft) + figures.granted
                assert (
                    figures.charged + figures.pledged <= limit
                    or figures.pledged - was[place].pledged <= figures.granted
                ), seed


def test_g4_every_preemption_serves_a_start_or_a_drain_and_none_is_needless():
    for seed, before, decided, after in passes():
        nodes, runs = after.holdings.nodes, after.holdings.runs
        awaited = {promise.job.id: promise for promise in after.promises if promise.clearing}
        staying = [slot for run in runs.values() if not run.stopping for slot in slots_of(run, leaving=False)]
        staying += [slot for promise in awaited.values() for slot in promise.slots]
        for preemption in decided.preemptions:
            slots = runs[preemption.job].slots
            if preemption.for_job is None:
                closing = [
                    nodes[slot.node].drain_by for slot in slots if nodes[slot.node].drain_by is not None
                ]
                assert min(closing) <= before.now + before.rules.grace_s, seed
                continue
            assert preemption.for_job in awaited, seed
            assert any(
                overfills(nodes[slot.node], [slot, *(each for each in staying if each.node == slot.node)])
                for slot in slots
            ), seed


def test_g5_a_second_pass_at_the_same_instant_plans_nothing():
    for seed, _, _, after in passes():
        assert not plan(after), seed


def test_g6_every_promise_is_kept_in_time_unless_its_node_fails():
    for seed in SEEDS:
        seen, result, has_outage = history(seed)
        missed = [each for one in seen for each in one.plan.missed]
        assert all(has_outage and "went down" in each.reason for each in missed), seed
        for promise in (each for each in result.promises if each.work.job.id not in dict(missed)):
            starts = [run.start for run in result.runs if run.work is promise.work and run.protected_s]
            assert promise.start_by >= result.scenario.horizon_s or any(
                promise.made <= at <= promise.start_by for at in starts
            ), seed


def test_g7_the_same_snapshot_gives_the_same_plan_in_whatever_order_it_was_read():
    for seed, before, decided, _ in passes():
        draw = Random(seed)
        shuffled = frozen(before, lambda items, draw=draw: draw.sample(items, len(items)))
        assert plan(shuffled) == decided, seed


def test_g8_what_the_meters_hold_is_what_the_runs_held():
    for seed in SEEDS:
        seen, result, _ = history(seed)
        for _, before, _, _ in seen:
            since, held = before.now - before.rules.window_s, Counter()
            for run in result.runs:
                seconds = max(0, min(run.end, before.now) - max(run.start, since))
                held[before.tree.levels(run.work.job.account)[0]] += run.mgpu * seconds
            assert all(before.balances.held[top] == held[top] for top in before.tree.children[None]), seed
        for run in result.runs:
            mgpu, length = run.work.job.needs.mgpu, run.end - run.start
            assert mgpu * min(length, run.protected_s) <= run.charged_mgpu_s <= mgpu * length, seed


def test_g9_every_decision_and_every_wait_has_a_reason_with_numbers():
    for seed, before, decided, after in passes()[::4]:
        for each in (
            *decided.starts,
            *decided.preemptions,
            *decided.promises,
            *decided.funding,
            *decided.resizes,
            *decided.lent,
            *decided.recalls,
        ):
            assert re.search(r"\d|no budget", each.reason), seed
        for start in decided.starts:
            assert ("Unprotected" in start.reason) == (not start.protected_s), seed
        changed = {
            job
            for job, run in before.holdings.runs.items()
            if run.charged != after.holdings.runs[job].charged
        }
        assert changed == {each.job for each in decided.funding}, seed
        assert sorted(order := queue_order(after)) == sorted(after.queue.jobs), seed
        assert queue_order(after, 3) == order[:3], seed
        for job in list(after.queue.jobs)[:3]:
            assert re.search(r"\d|no budget", " ".join(explain_wait(after, job))), seed


def test_g11_no_gpu_idles_beside_a_job_that_could_use_it():
    """But for a promise, a drain, a house rule, or a job that cannot resume and cannot be paid for."""
    checked = 0
    for seed, _, _, after in passes():
        if after.rules.person_gpus or after.rules.reservations or after.rules.strict_lane:
            continue
        promised = {slot.node for each in after.promises for slot in each.slots}
        books, served = Books(after, after.holdings), {each.job.id for each in after.promises}
        for job in (job for job in after.queue.jobs.values() if job.id not in served):
            needs = job.needs
            asked = sum(price(each) for each in after.queue.jobs.values())
            if needs.min_runtime_s and not needs.resumable and asked > books.can_spend(job.account) / 2:
                continue
            for node in after.holdings.nodes.values():
                if node.id in promised | needs.barred or node.drain_by is not None or needs.mgpu % GPU:
                    continue
                taken = [slot for run in after.holdings.runs.values() for slot in slots_of(run)]
                slots = [slot for slot in taken if slot.node == node.id]
                checked += 1
                assert overfills(node, [slot_on(node, needs, needs.mgpu), *slots]), (seed, job.id)
    assert checked > 1000


@pytest.mark.parametrize("seed", range(len(SEEDS) // 5))
def test_g11_every_accounts_first_job_starts_within_two_days_though_nothing_ever_ends(seed):
    draw = Random(seed)
    accounts = "abcdef"[: draw.randint(2, 6)]
    weights = {account: draw.choice([1, 1, 3]) for account in accounts}
    shares = {account: 100 * weight // sum(weights.values()) for account, weight in weights.items()}
    bench = Bench(nodes := draw.randint(1, 4), shares, quick_lane=draw.choice("01"))

    def submit(account):
        habits = {"saves_every": draw.choice([0, 1800]), "resumable": draw.random() < 0.7}
        gpus = min(draw.choice([1, 2, 4, 8, 8, 16]), 8 * nodes)
        return bench.submit(account, gpus, draw.choice([1, 4, 8]) * 3600, **habits)

    for account in accounts[1:] * 12:
        submit(account)
    bench.wait(draw.randrange(DAY))
    late = submit("a")
    bench.wait(2 * DAY)
    assert late in bench.world.holdings.runs or bench.runs_of(late)


@pytest.mark.parametrize("names", [1, 8])
def test_g3_splitting_into_sub_accounts_and_names_buys_no_more(names):
    shares = {"x": 1, **{f"x/{index}": 100 // names for index in range(names)}, "y": 99}
    bench = Bench(8, shares)
    for index in range(200):
        bench.submit(f"x/{index % names}", 1, min_runtime=8 * 3600, person=index + 1, resumable=False)
    assert len(bench.peek().starts) == int(0.01 * 64 * 168 * 1.25 / 8)
