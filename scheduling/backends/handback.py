"""Giving the queue back to a cluster. This needs nothing of the service, which may be down."""

import logging
import threading
import time

from scheduling.protocols.driver import ClusterError, Driver, Known, State

logger = logging.getLogger(__name__)


def back_out(driver: Driver) -> int:
    """Returns how many jobs it released. The mark comes first, so that none arrives held behind its back."""
    driver.set_backed_out(True)
    return _release_all(driver)


def hand_back_if_lapsed(driver: Driver) -> int:
    lease = driver.lease()
    if lease and lease.until_s >= time.time() and not lease.backed_out:
        return 0
    return _release_all(driver)


def watch(driver: Driver, every_s: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            if released := hand_back_if_lapsed(driver):
                logger.warning("gpufund has stayed away. Held jobs that were released: %d.", released)
        except ClusterError as error:
            logger.error("%s", error)
        stop.wait(every_s)


def _release_all(driver: Driver) -> int:
    held = [job for job in driver.look(Known()).jobs if job.state == State.HELD]
    if held:
        driver.release(held)
    return len(held)
