"""Who gains and who loses in a preview, as far as one person may see it."""

from collections import defaultdict
from typing import NamedTuple

from accounts.access import accounts_of
from accounts.base.errors import NotFound
from accounts.base.paths import ancestry
from accounts.models import Account, Person, Role
from scheduling.models.previews import Preview
from scheduling.simulator.child_process import Tally


class Effect(NamedTuple):
    """An account and all below it. With no account, it is all that the viewer's roles do not reach."""

    account: str | None
    before: Tally
    after: Tally

    @property
    def gain_mgpu_s(self) -> int:
        return self.after.held_mgpu_s - self.before.held_mgpu_s


def find_preview(viewer: Person, number: int) -> Preview:
    """It is for its author, and for those who can see every account that it changes."""
    preview = Preview.objects.select_related("pool").filter(pk=number).first()
    if preview and (preview.author_id == viewer.pk or set(map(int, preview.shares)) <= _reach(viewer).keys()):
        return preview
    raise NotFound(f"You have no preview {number}. Only the latest are kept, so start it again.")


def effects_of(preview: Preview, viewer: Person) -> list[Effect]:
    """The accounts whose share or outcome differs, from the largest gain to the largest loss."""
    if preview.state != Preview.State.DONE:
        return []
    paths, visible = dict(Account.objects.values_list("pk", "path")), set(_reach(viewer).values())
    before, after = sides = [defaultdict[str | None, Tally](Tally) for _ in preview.tallies]
    for totals, tallies in zip(sides, preview.tallies, strict=True):
        for account, figures in tallies.items():
            places: list[str | None] = [each for each in ancestry(paths[int(account)]) if each in visible]
            for place in places or [None]:
                totals[place] += Tally(*figures)
    changed = visible.intersection(paths[int(account)] for account in preview.shares)
    effects = [
        Effect(place, before[place], after[place])
        for place in {*before, *after, *changed}
        if place in changed or before[place] != after[place]
    ]
    return sorted(effects, key=lambda each: (each.account is None, -each.gain_mgpu_s, each.account))


def _reach(viewer: Person) -> dict[int, str]:
    return dict(accounts_of(viewer, Role.Kind.VIEWER).values_list("pk", "path"))
