"""The tree, who may do what in it, and the record of changes. Accounts are archived, never deleted."""

from django.db import models

from accounts.base import clock
from accounts.models.people import Person


class Account(models.Model):
    """A place in the tree. `parent` and `path` say where it is now; `Parentage` says where it was."""

    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="children")
    path = models.CharField(max_length=1000, unique=True)
    description = models.CharField(max_length=500, blank=True)
    created_at = models.DateTimeField(default=clock.now, editable=False)
    archived_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        ordering = ["path"]

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Parentage(models.Model):
    """An account's parent and name from a date. The first row also covers all earlier time."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="parentage")
    parent = models.ForeignKey(Account, models.PROTECT, null=True, blank=True, related_name="+")
    name = models.CharField(max_length=100)
    starts_at = models.DateTimeField()

    class Meta:
        ordering = ["starts_at", "id"]

    def __str__(self) -> str:
        return f"{self.name} from {self.starts_at:%Y-%m-%d}"


class Role(models.Model):
    """What a person may do in an account and all that is below it."""

    class Kind(models.TextChoices):
        VIEWER = "viewer"
        MEMBER = "member"
        MANAGER = "manager"

    person = models.ForeignKey(Person, models.PROTECT, related_name="roles")
    account = models.ForeignKey(Account, models.PROTECT, related_name="roles")
    kind = models.CharField("role", max_length=10, choices=Kind)
    group = models.CharField(
        "from the group", max_length=255, blank=True, help_text="Empty if a person gave it."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["person", "account", "kind"], name="role_is_unique")]

    def __str__(self) -> str:
        return f"{self.person}, {self.kind} of {self.account}"


class GroupRole(models.Model):
    """A role for everyone in one of the single sign-on provider's groups."""

    group = models.CharField(max_length=255)
    account = models.ForeignKey(Account, models.PROTECT, related_name="+")
    kind = models.CharField("role", max_length=10, choices=Role.Kind)

    class Meta:
        ordering = ["group", "id"]
        constraints = [
            models.UniqueConstraint(fields=["group", "account", "kind"], name="group_role_is_unique")
        ]

    def __str__(self) -> str:
        return f"the group {self.group} to {self.kind} of {self.account}"


class AuditEvent(models.Model):
    """Who changed what, and why."""

    at = models.DateTimeField(default=clock.now, db_index=True)
    actor = models.ForeignKey(Person, models.PROTECT, null=True, blank=True, related_name="+")
    action = models.CharField(max_length=50)
    account = models.ForeignKey(Account, models.PROTECT, null=True, blank=True, related_name="+")
    summary = models.TextField()
    reason = models.TextField(blank=True)

    class Meta:
        ordering = ["-at", "-id"]

    def __str__(self) -> str:
        return self.summary
