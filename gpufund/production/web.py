"""What a web process does for the workers, on threads of its own so that no request waits for it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.db import Error, connection

from gpufund.production import tasks, uptime
from scheduling.protocols.agent import SYNC_PATH
from telemetry.protocol import SAMPLES_PATH

BETWEEN_WAKES_S = 0.1
"""A burst of submissions shares its messages."""

logger = logging.getLogger(__name__)


def with_workers(application: WSGIApplication) -> WSGIApplication:
    threading.Thread(target=_note_listening, daemon=True).start()
    return waking(application, tasks.tick.delay)


def waking(application: WSGIApplication, wake: Callable[[], object]) -> WSGIApplication:
    """Wake the scheduler after anything that a person posts. Nodes post all the time, and wait for beat."""
    news = threading.Event()
    threading.Thread(target=_pass_on, args=[news, wake], daemon=True).start()

    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        response = application(environ, start_response)
        if environ["REQUEST_METHOD"] == "POST" and environ["PATH_INFO"] not in (SYNC_PATH, SAMPLES_PATH):
            news.set()
        return response

    return serve


def _pass_on(news: threading.Event, wake: Callable[[], object]) -> None:
    while news.wait():
        news.clear()
        try:
            wake()
        except Exception as error:
            logger.warning("The broker does not answer. Jobs are accepted, and wait for it. %s", error)
            time.sleep(1)
        time.sleep(BETWEEN_WAKES_S)


def _note_listening() -> None:
    while True:
        try:
            uptime.note_listening()
        except Error:
            connection.close()
        time.sleep(1)
