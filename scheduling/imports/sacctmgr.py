"""Reads Slurm's account tree from `sacctmgr dump`, or from `sacctmgr -P show associations`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from accounts.base.errors import Refused
from accounts.base.paths import DEEPEST_PATH, clean_name
from budgets.files.percent import clean_percent
from budgets.files.tables import Row, read_table

ROOT = "root"
_ENTRY = re.compile(
    r"""\s*(Cluster|Parent|Account|User)\s*-\s*(?:'([^']*)'|"([^"]*)"|([^:'"]*))\s*(:.*)?""", re.I
)
_OPTION = re.compile(r""":\s*(\w+)\s*[+-]?=\s*(?:'(.*?)'(?=\s*(?::|$))|"([^"]*)"|([^:]*))""")
_OF_PARENT = ("parent", str(2**31 - 1))


class Association(NamedTuple):
    line: int
    cluster: str
    account: str
    user: str
    parent: str | None
    """None where the file does not say."""
    share: str


@dataclass
class Branch:
    name: str
    line: int
    parent: str | None = None
    weight: int | None = 1
    """None for `Fairshare=parent`: what is below it competes as if it were one level up."""
    users: dict[str, int] = field(default_factory=dict)


def read_associations(text: str, source: str) -> list[Association]:
    lines = text.splitlines()
    if any(_ENTRY.fullmatch(line) for line in lines):
        return list(_dumped(lines, source))
    if text.lstrip().startswith("{") or "account" not in text.casefold():
        raise Refused(f"{source} is not an account tree. Give what `sacctmgr dump CLUSTER file=FILE` writes.")
    return list(_listed(text, source))


def _dumped(lines: list[str], source: str) -> Iterator[Association]:
    cluster, parent = "", ROOT
    for number, line in enumerate(lines, start=1):
        if not line.strip() or re.match(r"\s*(#|QOS\s*-)", line, re.IGNORECASE):
            continue
        if not (entry := _ENTRY.fullmatch(line)):
            raise Refused(
                f"{source}, line {number}: this is not a line like Account - 'nlp':Fairshare=2. "
                "Correct it, or dump the tree again."
            )
        kind, name = entry[1].lower(), (entry[2] or entry[3] or entry[4] or "").strip()
        options = {key.lower(): "".join(value).strip() for key, *value in _OPTION.findall(entry[5] or "")}
        share = options.get("fairshare", options.get("shares", options.get("share", "1")))
        if kind == "cluster":
            cluster, parent = name, ROOT
        elif kind == "parent":
            parent = name
        elif kind == "account":
            yield Association(number, cluster, name, "", parent, share)
        else:
            yield Association(number, cluster, parent, name, None, share)


def _listed(text: str, source: str) -> Iterator[Association]:
    optional = ("cluster", "parentname", "par_name", "parent_name")
    text = re.sub(r"(?im)(?<=[|,;\t])(fairshare|shares)(?=[|,;\t\r]|$)", "Share", text, count=1)
    rows = read_table(text.encode(), source=source, required=("account", "user", "share"), optional=optional)
    # With `tree`, a space before an account's name is a level, and tables have their cells stripped.
    depths = _depths(text)
    above: list[str] = []
    for row in rows:
        account, user, parent = row.text("account"), row.text("user"), _parent(row, optional[1:])
        if depths and not user:
            above[depths[row.line] :] = [account]
            parent = parent or (above[-2] if len(above) > 1 else None)
        yield Association(row.line, row.text("cluster"), account, user, parent, row.text("share"))


def _parent(row: Row, columns: tuple[str, ...]) -> str | None:
    return next(filter(None, map(row.text, columns)), None)


def _depths(text: str) -> dict[int, int]:
    """By line; empty unless the accounts are indented below a root that is not."""
    rows = [line.split("|") for line in re.split(r"\r\n?|\n", text)]
    column = next((at for row in rows for at, cell in enumerate(row) if cell.casefold() == "account"), None)
    if column is None:
        return {}
    cells = [row[column] if column < len(row) else "" for row in rows]
    depths = {number: len(cell) - len(cell.lstrip(" ")) for number, cell in enumerate(cells, start=1)}
    return defaultdict(int, depths) if ROOT in cells and any(depths.values()) else {}


def gather(associations: list[Association], source: str) -> dict[str, Branch]:
    """The accounts by their names in lower case, the root included."""
    branches = {ROOT: Branch(ROOT, 0)}
    for each in sorted(associations, key=lambda each: bool(each.user)):
        try:
            _add(branches, each)
        except Refused as refusal:
            raise Refused(f"{source}, line {each.line}: {refusal}") from None
    for branch in branches.values():
        if branch.parent and branch.parent not in branches:
            raise Refused(
                f"{source}, line {branch.line}: its parent {branch.parent} is not in the file. Add it."
            )
    if len(branches) == 1 and set(branches[ROOT].users) <= {ROOT}:
        raise Refused(f"{source} lists no accounts. Dump the whole tree, as a Slurm operator.")
    return branches


def _add(branches: dict[str, Branch], each: Association) -> None:
    name = clean_name(each.account)
    weight, key = _weight(each.share), name.casefold()
    if each.user:
        if key not in branches:
            raise Refused(f"The account {name} of {each.user[:60]} is not in the file. Add it.")
        branches[key].users[clean_name(each.user)] = weight or 0
    elif key != ROOT:
        branch = Branch(name, each.line, each.parent and each.parent.casefold(), weight)
        first = branches.setdefault(key, branch)
        if (first.parent, first.weight) != (branch.parent, branch.weight):
            raise Refused(f"{name} is also on line {first.line}, with another parent or share. Remove one.")


def _weight(text: str) -> int | None:
    if text.lower() in _OF_PARENT:
        return None
    if not text.isdecimal() or len(text) > 10:
        raise Refused(f"The share {text[:40]!r} is neither a whole number nor `parent`. Correct it.")
    return int(text)


def percentages(branches: dict[str, Branch]) -> dict[str, Decimal]:
    """Each account's share of its parent, parents first. What an account's own users weigh stays with it."""
    children = defaultdict(list)
    for key, branch in branches.items():
        children[branch.parent].append(key)

    def weight(key: str) -> int:
        own = branches[key].weight
        return total(key) if own is None else own

    def total(key: str) -> int:
        users = (each for user, each in branches[key].users.items() if user != ROOT)
        return sum(users) + sum(map(weight, children[key]))

    order, level = [], children[ROOT]
    for _ in range(DEEPEST_PATH):
        order += level
        level = [child for key in level for child in children[key]]
    if lost := sorted(set(branches) - {ROOT, *order}):
        raise Refused(f"{lost[0]} is below itself, or over {DEEPEST_PATH} levels deep. Correct its parent.")
    totals = {key: total(key) or 1 for key in (ROOT, *order)}
    shares = {key: Decimal(100 * weight(key)) / totals[branches[key].parent or ROOT] for key in order}
    if loose := {user: each for user, each in branches[ROOT].users.items() if user != ROOT}:
        shares[ROOT] = Decimal(100 * sum(loose.values())) / totals[ROOT]
    return {key: clean_percent(share, key) for key, share in shares.items()}
