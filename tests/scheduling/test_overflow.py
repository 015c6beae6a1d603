"""Jobs that name several pools."""

from decimal import Decimal

import pytest

from accounts.base.errors import Refused
from budgets.costs.prices import set_price
from budgets.models import LedgerEntry
from budgets.pools import add_pool, set_rules
from budgets.shares.dated import set_shares
from scheduling.reports.explanations import explain_job
from tests.scheduling.lab import reasons, state


@pytest.fixture
def rented(lab, agent, olga):
    pool = add_pool(actor=olga, name="rented")
    set_rules(actor=olga, pool=pool, settings={"quick_lane": "0"})
    set_shares(actor=olga, pool=pool, shares={"vision": 100}, reason="Overflow")
    set_price(actor=olga, pool=pool, per_gpu_hour=Decimal(5))
    lab.add_node(2, pool=pool)
    return pool


def schedule(lab):
    for _ in range(4):
        lab.skip(2)
        lab.scheduler.tick()
        for agent in lab.agents:
            agent.sync()


def test_only_what_does_not_fit_overflows_and_at_that_pools_price(lab, agent, tree, rented):
    lab.start(tree.vision, 6)
    receipts = [lab.receipt(tree.vision, 2, other_pools=[rented]) for _ in range(3)]
    assert any("pool rented" in term and "10.00" in term for term in receipts[0].contract.terms)
    schedule(lab)
    home, away, waiting = jobs = [each.job for each in receipts]
    assert [(state(job), job.pool.name) for job in jobs] == [
        ("running", "default"),
        ("running", "rented"),
        ("queued", "default"),
    ]
    assert "to pool rented" in reasons(away, "move")[0]
    assert "default, rented" in explain_job(waiting)[-1]

    agent.process(home).end("exited", 0)
    lab.agents[1].process(away).end("exited", 0)
    for each in lab.agents:
        each.sync()
    schedule(lab)
    assert (state(waiting), waiting.pool.name) == ("running", "default")
    assert LedgerEntry.objects.filter(pool=rented).count() == 1


def test_every_pool_named_must_be_able_to_run_the_job(lab, tree, rented):
    with pytest.raises(Refused, match="In pool rented: The job can never fit"):
        lab.submit(tree.vision, 4, other_pools=[rented])
    with pytest.raises(Refused, match=r"In pool rented: .* has no budget"):
        lab.submit(tree.data, other_pools=[rented])
    with pytest.raises(Refused, match="named twice"):
        lab.submit(tree.vision, other_pools=[lab.pool])
