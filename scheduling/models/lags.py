"""What each pool's last pass left for the next."""

from django.db import models

from budgets.models import Pool


class PoolLags(models.Model):
    """`scheduling.policy.Lags`, as a row. If it is lost, it is estimated again from jobs and runs."""

    pool = models.OneToOneField(Pool, models.CASCADE, primary_key=True, related_name="+")
    at = models.DateTimeField()
    funded = models.JSONField(help_text="[account, mGPU-seconds behind, mGPUs it grows by, mGPUs wanted]")
    overall = models.JSONField(help_text="The same, counting unprotected jobs too.")
    first_for_s = models.JSONField(help_text="[job, seconds for which it has been first in its account]")
    firsts = models.JSONField(help_text="The jobs that are first in their accounts.")

    class Meta:
        verbose_name_plural = "pool lags"

    def __str__(self) -> str:
        return f"Lags in pool {self.pool_id}"
