from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from accounts.base.errors import Conflict
from budgets.ledger.entries import usage
from scheduling.models import Decision, Job, Run
from scheduling.replays import Recorder, store_replay
from scheduling.simulator.engine import replay
from scheduling.simulator.generator import generate

START = datetime(2024, 3, 4, tzinfo=UTC)
SCENARIO = generate(seed=3, gpus=16, teams=4, days=2).changed({"window": "12h"})


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_stored_replay_has_the_time_that_the_simulator_counted(olga, pool, is_recorded):
    recorder = Recorder()
    result = replay(SCENARIO, recorder)
    stored = store_replay(
        actor=olga, result=result, pool=pool, start=START, recorder=recorder if is_recorded else None
    )

    held, charged = Counter(), Counter()
    for run in result.runs:
        account = stored.cast.accounts[run.work.job.account].pk
        held[account] += run.work.job.needs.mgpu * (run.end - run.start)
        charged[account] += run.charged_mgpu_s
    booked = usage(start=START, end=START + timedelta(days=2))
    assert 0 < charged.total() < held.total()
    assert {each: booked[each].held_mgpu_s for each in held} == held
    assert {each: booked[each].charged_mgpu_s for each in held} == dict(charged)
    assert not Job.objects.filter(ended_at=None).exists()
    assert Decision.objects.filter(kind="start").count() == len(result.runs) * is_recorded

    assert sum(each.mgpu for each in stored.allocations) == sum(Run.objects.values_list("mgpu", flat=True))
    stays = sorted((each.device_id, each.run.start, each.run.end) for each in stored.allocations)
    assert all(one[0] != other[0] or one[2] <= other[1] for one, other in pairwise(stays))
    with pytest.raises(Conflict, match="has a past of its own"):
        store_replay(actor=olga, result=result, pool=pool, start=START)
