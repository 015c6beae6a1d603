"""Joins this terminal to a shell's. Every key goes to the shell, so Ctrl-C and Ctrl-Z act there."""

import os
import select
import sys
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager

from accounts.base.errors import Refused
from gpufund.cli.client import Client, Unreachable
from gpufund.cli.output import printable

BUSY_POLL_S, QUIET_POLL_S = 0.02, 0.25
BUSY_LASTS_S = 2
KEYS_BYTES = 16 * 1024
DETACH = b"\x1d"
"""Ctrl-], as in telnet."""


def require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Refused("A shell needs a terminal. In a script or a pipe, use `gpufund run`.")


def relay(client: Client, job_id: int, offset: int | None) -> bool:
    """True once the shell has ended, and false if its owner detached."""
    keys, busy_until_s, warned_at, is_away = b"", 0.0, None, False
    with _raw_mode():
        while True:
            columns, rows = os.get_terminal_size(sys.stdout.fileno())
            body = {"keys": b64encode(keys).decode(), "rows": rows or 24, "columns": columns or 80}
            try:
                screen = client.post(f"jobs/{job_id}/terminal/", body | {"offset": offset})
            except Unreachable:
                if not is_away:
                    _show_line("The service does not answer. The shell goes on; Ctrl-] detaches.")
                keys, is_away = b"", True  # They may have arrived, and typing them twice could do harm.
            else:
                output, is_away = b64decode(screen["base64"]), False
                _show(output)
                if screen["ended"]:
                    return True
                if screen["warned_at"] != warned_at:
                    warned_at = screen["warned_at"]
                    _show_line(screen["warning"])
                if keys or output:
                    busy_until_s = time.monotonic() + BUSY_LASTS_S
                keys, offset = keys[screen["accepted"] :], screen["next_offset"]
            typed = _read_keys(BUSY_POLL_S if time.monotonic() < busy_until_s else QUIET_POLL_S, len(keys))
            if DETACH in typed:
                return False
            keys += typed


def _read_keys(wait_s: float, unsent_bytes: int) -> bytes:
    """A terminal that has gone counts as a detach."""
    if not select.select([sys.stdin] if unsent_bytes < KEYS_BYTES else [], [], [], wait_s)[0]:
        return b""
    return os.read(sys.stdin.fileno(), KEYS_BYTES) or DETACH


def _show(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


def _show_line(text: str) -> None:
    _show(f"\r\n\a\x1b[1;33mgpufund: {printable(text)}\x1b[0m\r\n".encode())


@contextmanager
def _raw_mode() -> Iterator[None]:
    import termios  # Not on Windows, where the other commands still work.
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
