from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def confirm_managers_priorities(apps: Any, schema_editor: object) -> None:
    """Only a manager or an operator can set the priority of someone else's job."""
    jobs = apps.get_model("scheduling", "Job").objects.filter(ended_at=None, priority_by__isnull=False)
    jobs.exclude(priority_by=models.F("person")).update(priority_confirmed=True)


class Migration(migrations.Migration):
    dependencies = [
        ("budgets", "0004_subtotal_trigger"),
        ("scheduling", "0002_changed_jobs"),
    ]

    operations = [
        migrations.CreateModel(
            name="PoolLags",
            fields=[
                (
                    "pool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="budgets.pool",
                    ),
                ),
                ("at", models.DateTimeField()),
                (
                    "funded",
                    models.JSONField(
                        help_text="[account, mGPU-seconds behind, mGPUs it grows by, mGPUs wanted]"
                    ),
                ),
                ("overall", models.JSONField(help_text="The same, counting unprotected jobs too.")),
                (
                    "first_for_s",
                    models.JSONField(help_text="[job, seconds for which it has been first in its account]"),
                ),
                ("firsts", models.JSONField(help_text="The jobs that are first in their accounts.")),
            ],
            options={
                "verbose_name_plural": "pool lags",
            },
        ),
        migrations.AddField(
            model_name="job",
            name="priority_confirmed",
            field=models.BooleanField(
                db_default=False, default=False, help_text="A manager of its account chose its priority."
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="restart_s",
            field=models.PositiveIntegerField(blank=True, help_text="As declared.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="saved_when_warned",
            field=models.BooleanField(blank=True, help_text="The last time that it was.", null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="saves_every_s",
            field=models.PositiveIntegerField(
                blank=True, help_text="As declared. 0 is when warned.", null=True
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="seen_restart_s",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="job",
            name="seen_saves_every_s",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="first_saved_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.RunPython(confirm_managers_priorities, migrations.RunPython.noop),
    ]
