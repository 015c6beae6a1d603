"""A few hours of a site, with every kind of ledger entry."""

from datetime import timedelta

from accounts.base import clock
from accounts.base.units import GPU, GPU_HOUR, HOUR, MINUTE
from budgets.grants.transfers import give_grant
from budgets.ledger.corrections import correct, refund


def live_through(lab, agent, language, vision):
    """Leaves one job running, which it returns."""
    olga, ends_at = lab.operator, clock.now() + timedelta(days=1)
    terms = {"giver": language, "account": vision, "mgpu_s": GPU_HOUR, "ends_at": ends_at}
    give_grant(actor=olga, pool=lab.pool, reason="A deadline", **terms)
    granted = lab.start(vision, 2)
    spare = lab.start(language, 2, min_runtime_s=None, unprotected=True, resumable=True)
    elastic = lab.start(language, 1, most_mgpu=3 * GPU, resumable=True)
    fraction = lab.start(language, 0.25)
    lab.wait(HOUR + 7 * MINUTE)
    lab.silence(agent)
    lab.skip(5 * MINUTE)
    agent.connected = True
    lab.settle()
    last = lab.start(vision, 4)
    lab.wait(HOUR)
    for job in (granted, elastic, fraction, spare):
        agent.process(job).end("exited", 0)
        lab.settle()
    refund(actor=olga, job_id=granted.pk, reason="A bad cable")
    correct(actor=olga, job_id=elastic.pk, reason="Missed by the meter", mgpu_s=90 * GPU)
    lab.wait(MINUTE)
    return last
