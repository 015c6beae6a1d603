"""The Celery app. A message only says "look now", and beat soon says it again, so any can be lost."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

from celery import Celery, signals
from django.db import close_old_connections, connection

from accounts.base import clock
from gpufund import chores, loop
from gpufund.production import CHORES, PASSES, broker_url, uptime
from scheduling.scheduler.overflow import move_jobs
from scheduling.scheduler.waiting import KeptQueue

TICK_EVERY_S = 0.5
STALE_AFTER_S = 10
BROKER_TIMEOUT_S = 5

logger = logging.getLogger(__name__)
_queues: dict[int, KeptQueue] = defaultdict(KeptQueue)

# Celery's own care of Django would open a connection for each task, which costs more than most tasks do.
app = Celery("gpufund", broker=broker_url() or "memory://", fixups=[])


@app.task(name="tick", expires=STALE_AFTER_S)
def tick() -> None:
    """Hand each pool that needs attention to a process of its own."""
    now = clock.now()
    for glance in loop.glance_at(loop.own_pools()):
        if glance.needs_pass(now) or glance.needs_sign_of_life(now):
            attend.delay(glance.pool.pk)


@app.task(name="attend", expires=STALE_AFTER_S)
def attend(pool_id: int) -> None:
    has_passed = False
    with _turn(f"pool {pool_id}") as is_mine:
        for glance in loop.glance_at(loop.own_pools().filter(pk=pool_id)) if is_mine else ():
            has_passed = loop.attend(glance, _queues[pool_id], listening_since=uptime.listening_since())
    if has_passed:
        tick.delay()  # For whatever came during the pass, and found the turn taken.


@app.task(name="move", expires=STALE_AFTER_S)
def move() -> None:
    with _turn("move") as is_mine:
        if is_mine:
            move_jobs(_queues)


@app.task(name="chore")
def chore(name: str) -> None:
    with _turn(f"chore {name}") as is_mine:
        if is_mine:
            chores.do(name)
    connection.close()


@contextmanager
def _turn(name: str) -> Iterator[bool]:
    """False while another worker is at the same thing. It only saves effort, and ends with its holder."""
    key = [crc32(b"gpufund") // 2, crc32(name.encode()) // 2]
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_lock(%s, %s)", key)
        (is_mine,) = cursor.fetchone()
    try:
        yield is_mine
    finally:
        if is_mine:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_unlock(%s, %s)", key)


@signals.task_prerun.connect
def _check_connection(**_: Any) -> None:
    close_old_connections()


@signals.task_failure.connect
def _give_up_turns(**_: Any) -> None:
    connection.close()


@signals.setup_logging.connect
def _keep_our_logging(**_: Any) -> None:
    """Celery leaves logging alone if anything receives this signal."""


@signals.worker_ready.connect
@signals.beat_init.connect
def _announce(**_: Any) -> None:
    logger.info("This process is ready.")


app.conf.update(
    beat_schedule={
        "tick": {"task": "tick", "schedule": TICK_EVERY_S},
        "move": {"task": "move", "schedule": loop.BETWEEN_MOVES},
        **{
            name: {"task": "chore", "args": [name], "schedule": every_s, "options": {"expires": every_s * 2}}
            for name, (_, every_s) in chores.CHORES.items()
        },
    },
    beat_scheduler="celery.beat:Scheduler",  # It keeps no file.
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_transport_options={"socket_timeout": BROKER_TIMEOUT_S, "socket_connect_timeout": BROKER_TIMEOUT_S},
    task_default_queue=PASSES,
    task_ignore_result=True,
    task_publish_retry=False,
    task_routes={"chore": {"queue": CHORES}},
    worker_cancel_long_running_tasks_on_connection_loss=True,  # Leaving it unset draws a warning.
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=1,
    worker_redirect_stdouts=False,
)
