"""Runs the parts of a long-lived command side by side, and stops them together."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from accounts.base.errors import Refused

Worker = Callable[[threading.Event], None]
"""Works until the event is set."""

WIND_DOWN_S = 10

logger = logging.getLogger(__name__)


def run_until_stopped(workers: Sequence[Worker]) -> None:
    """Returns on Ctrl-C or SIGTERM. If one worker fails all stop, so that no half of a service lingers."""
    stop, failed = threading.Event(), threading.Event()

    def guard(worker: Worker) -> None:
        try:
            worker(stop)
        except Exception:
            logger.exception("Part of gpufund failed.")
            failed.set()

    threads = [threading.Thread(target=guard, args=[worker], daemon=True) for worker in workers]
    with suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        for thread in threads:
            thread.start()
        while not failed.wait(0.2):  # A signal that lands on another thread does not end a wait.
            pass
    with suppress(KeyboardInterrupt):  # A second one means "now".
        stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(WIND_DOWN_S)
    if failed.is_set():
        raise Refused("gpufund stopped because of the error above. Jobs go on; start it again.")
