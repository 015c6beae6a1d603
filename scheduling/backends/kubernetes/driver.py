"""The orders. A Job is held by suspending it, and placed by a node affinity that is set as it is resumed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from scheduling.backends.kubernetes import fields, specs
from scheduling.backends.kubernetes.client import Clash, Client, Denied, Missing, Object
from scheduling.backends.kubernetes.doctor import examine
from scheduling.backends.kubernetes.events import Events
from scheduling.backends.kubernetes.jobs import Job
from scheduling.backends.kubernetes.lease import Tenure
from scheduling.backends.kubernetes.runs import Story
from scheduling.backends.kubernetes.survey import Survey
from scheduling.protocols.driver import Check, ClusterError, Known, Launch, Lease, SeenJob, Start, View

ATTEMPTS = 5
"""At a write that races with the Job controller's."""
NAMED_NODES = 8


class Kubernetes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._survey, self._tenure, self._events = Survey(client), Tenure(client), Events(client)

    def look(self, known: Known) -> View:
        self._events.keep_only(self._survey.stories)
        return self._survey.view(
            known, ever_managed=self._tenure.ever_managed, reason_for=self._events.reason_for
        )

    def submit(self, launch: Launch) -> None:
        path = f"/apis/batch/v1/namespaces/{launch.namespace}/jobs"
        try:
            self._survey.jobs.wrote(self._client.create(path, specs.job_for(launch)))
        except Clash:
            return
        except Denied as error:
            raise ClusterError(
                f"{error}. Bind the role gpufund-submit in namespace {launch.namespace}."
            ) from None

    def start(self, job: SeenJob, start: Start) -> None:
        ours = self._story(job).job
        if self._resume(ours, lambda stored: specs.starting(stored, start)):
            nodes = ", ".join(place.node for place in start.places[:NAMED_NODES])
            more = " and more" * (len(start.places) > NAMED_NODES)
            self._events.announce(ours, "Admitted", f"Run {start.run_number} starts on {nodes}{more}.")

    def warn(self, job: SeenJob, signal: str) -> None:
        """Kubernetes can send a pod only its image's stop signal, and only by stopping it."""

    def take_back(self, job: SeenJob) -> None:
        story = self._story(job)
        if story.is_wanted:
            self._suspend(story.job)
            text = story.broken or story.delay or "gpufund is taking its GPUs back."
            self._events.announce(story.job, "TakenBack", text)
        self._hurry(story)

    def cancel(self, job: SeenJob) -> None:
        story = self._story(job)
        if not (story.job.deleted or story.job.ending):
            self._client.delete(story.job.path, story.job.uid)
        self._hurry(story)

    def hold(self, jobs: Sequence[SeenJob]) -> None:
        for story in map(self._story, jobs):
            if story.is_wanted and not story.is_running:
                self._suspend(story.job)

    def release(self, jobs: Sequence[SeenJob]) -> None:
        """One Job that cannot be released keeps no other waiting."""
        errors = []
        for job in jobs:
            try:
                self._resume(self._story(job).job, specs.releasing)
            except ClusterError as error:
                errors.append(f"{job.id}: {error}")
        if errors:
            raise ClusterError(f"{len(errors)} of {len(jobs)} Jobs could not be released. {errors[0]}")

    def explain(self, jobs: Sequence[SeenJob], reason: str) -> None:
        for job in jobs:
            self._events.explain(self._story(job).job, reason)

    def lease(self) -> Lease | None:
        return self._tenure.read()

    def renew(self, until_s: int, managed: Mapping[str, bool]) -> None:
        self._tenure.renew(until_s, managed)

    def set_backed_out(self, backed_out: bool) -> None:
        self._tenure.set_backed_out(backed_out)

    def doctor(self) -> list[Check]:
        return examine(self._client)

    def close(self) -> None:
        self._survey.close()
        self._events.close()
        self._client.close()

    def _story(self, job: SeenJob) -> Story:
        return self._survey.stories[job.id]

    def _suspend(self, job: Job) -> None:
        with suppress(Missing):
            self._patch(job, specs.HOLDING, uid=job.uid)

    def _resume(self, job: Job, patch_for: Callable[[Object], Object]) -> bool:
        """Whether it was this call that resumed it."""
        for _ in range(ATTEMPTS):
            try:
                stored = self._client.get(job.path)
                if stored["metadata"]["uid"] != job.uid or not stored["spec"]["suspend"]:
                    return False
                if fields.dig(stored, "status", "startTime"):
                    # Its affinity is fixed for as long as it has a start time.
                    clearing = {"metadata": _same(stored), "status": {"startTime": None}}
                    stored = self._client.patch(f"{job.path}/status", clearing)
                self._patch(job, patch_for(stored), **_same(stored))
                return True
            except Missing:
                return False
            except Clash:
                continue
        raise ClusterError(f"Job {job.asked.id} keeps changing, so it could not be resumed.")

    def _patch(self, job: Job, patch: Object, **conditions: str) -> None:
        metadata = patch.get("metadata", {}) | conditions
        self._survey.jobs.wrote(self._client.patch(job.path, patch | {"metadata": metadata}))

    def _hurry(self, story: Story) -> None:
        """Cut a long grace down to the pool's, and stop the pods that a deleted Job has left.

        Others are the Job controller's to delete: it would count a pod that someone else deleted as failed.
        """
        grace_s = story.job.grace_s
        for pod in story.live_pods:
            if pod.grace_s > grace_s if pod.is_stopping else story.job.deleted:
                # A grace of 0 would remove the pod at once, while its processes still hold GPUs.
                self._client.delete(
                    pod.path, pod.uid, gracePeriodSeconds=max(grace_s, 1), propagationPolicy="Background"
                )


def _same(stored: Object) -> dict[str, str]:
    return {"resourceVersion": stored["metadata"]["resourceVersion"]}
