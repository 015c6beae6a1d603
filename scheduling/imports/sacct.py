"""Opens what `sacct` printed: text or JSON, gzipped or not."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from datetime import tzinfo
from typing import IO, Any

from accounts.base.errors import Refused
from scheduling.imports.records import Item
from scheduling.imports.sacct_json import read_json
from scheduling.imports.sacct_text import read_text

LONGEST_LINE = 2**20


def read_sacct(
    file: IO[bytes], *, zone: tzinfo | None, fields: str | None = None, delimiter: str | None = None
) -> Iterator[Item]:
    """It never seeks, so the file can be a pipe."""
    try:
        data: io.BufferedReader[Any] = io.BufferedReader(file)
        if data.peek().startswith(b"\x1f\x8b"):
            data = io.BufferedReader(gzip.GzipFile(fileobj=data))
        head = data.peek()
        is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if is_wide else "utf-8-sig"
        text = io.TextIOWrapper(data, encoding, errors="replace")
        start = head.decode(encoding, errors="replace").lstrip()[:200]
        if not head:
            raise Refused("The file is empty. Check that sacct ran, with --allusers and --starttime.")
        if "\0" in start:
            raise Refused("The file is not text. Give what `sacct -P` or `sacct --json` prints, in UTF-8.")
        if start.startswith("{"):
            yield from read_json(text.read)
        else:
            yield from read_text(_lines(text), zone=zone, fields=fields, delimiter=delimiter)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise Refused("The gzip file is damaged or cut short. Copy it again.") from None


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise Refused("The file has a line of over 1 MB. Give what `sacct -P` prints.")
        yield line
