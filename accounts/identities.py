"""The names by which machines and clusters know people. The caller checks that an operator asks."""

import re

from accounts.base.errors import Conflict, Refused
from accounts.base.paths import clean_text
from accounts.models import Identity, Person

_UNIX_USER = re.compile(r"\w[\w.@-]{0,63}\$?", re.ASCII)


def check_unix_user(name: str, person: Person | None) -> None:
    """Refuse one that is no Unix name, or is someone else's."""
    if not _UNIX_USER.fullmatch(name):
        raise Refused(f"{name[:70]!r} is not a Unix user's name. Give it as `id -un` prints it.")
    taken = Identity.objects.filter(kind=Identity.Kind.UNIX, realm="", name=name).first()
    if taken and taken.person != person:
        raise Conflict(f"The Unix user {name} belongs to {taken.person}. Remove that mapping first.")


def map_unix_user(person: Person, name: str) -> None:
    person.identities.filter(kind=Identity.Kind.UNIX, realm="").delete()
    if not name:
        return
    check_unix_user(name, person)
    Identity.objects.create(person=person, kind=Identity.Kind.UNIX, name=name)


def map_kubernetes_user(person: Person, name: str) -> None:
    """It takes the name over from the stand-in that a cluster made for it. Past jobs stay the stand-in's."""
    name = clean_text(name, "Kubernetes user", 255)
    person.identities.filter(kind=Identity.Kind.KUBERNETES, realm="").delete()
    if not name:
        return
    for taken in Identity.objects.filter(kind=Identity.Kind.KUBERNETES, name=name).exclude(person=person):
        if _has_login(taken.person):
            raise Conflict(
                f"The Kubernetes user {name} belongs to {taken.person}. Remove that mapping first."
            )
        taken.delete()
    Identity.objects.create(person=person, kind=Identity.Kind.KUBERNETES, name=name)


def _has_login(person: Person) -> bool:
    return person.is_active and (
        person.has_usable_password()
        or person.identities.filter(kind=Identity.Kind.OIDC).exists()
        or any(token.state == "active" for token in person.tokens.all())
    )
