"""What the Tab key offers. It asks the server briefly, and offers nothing if that fails."""

from collections.abc import Callable
from typing import Any

from accounts.base.errors import Refused
from gpufund.cli.client import connect

TIMEOUT_S = 2


def _offer(path: str, key: str, **params: object) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        try:
            client = connect()
            client.timeout_s = TIMEOUT_S
            rows: list[Any] = client.get(path, page_size=200, **params)["results"]
        except Refused:
            return []
        return [word for row in rows if (word := str(row[key])).startswith(incomplete) and word.isprintable()]

    return complete


open_jobs = _offer("jobs/", "id", state=["queued", "running"])
pools = _offer("pools/", "name")
accounts = _offer("accounts/", "path")
