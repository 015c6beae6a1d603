"""Turns a Job's pods into stays on GPUs.

A stay outlasts pods that are retried, and ends when the Job has been stopped or has finished and no pod of it
is left on a node. Where gpufund placed the Job, it begins only once every pod has a node.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from accounts.base.units import format_duration
from scheduling.backends.kubernetes.jobs import Job
from scheduling.backends.kubernetes.pods import Pod
from scheduling.protocols.driver import Known, Place, State, Stay

COME_UP_WITHIN_S = 15 * 60
"""Long enough to pull a large image. Meanwhile the Job's other pods hold their GPUs for nothing."""
SKEW_S = 2
"""Between the clocks of the control plane's parts."""


@dataclass
class Story:
    """One Job, and what has been seen of it. Pods vanish as they end, so the last sight of each is kept."""

    job: Job
    pods: dict[str, Pod] = field(default_factory=dict)
    stays: list[Stay] = field(default_factory=list)
    broken: str = ""
    gone_s: int | None = None
    spent: set[str] = field(default_factory=set)
    """Pods that belong to the past."""
    is_new: bool = True

    @property
    def is_running(self) -> bool:
        return bool(self.stays) and self.stays[-1].end_s is None

    @property
    def is_wanted(self) -> bool:
        return not (self.job.suspended or self.job.deleted or self.job.ending)

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.is_live]

    @property
    def is_unsettled(self) -> bool:
        """Where it runs is not known yet, or pods of a start that was not whole are still going."""
        job = self.job
        if self.is_running:
            return not self.stays[-1].places
        # The Job controller counts a pod for a second after it has gone, which is too long to wait.
        has_unseen_pods = job.has_pods and all(pod.run_key != job.run_key for pod in self.pods.values())
        if self.state == State.HELD and (has_unseen_pods or (job.run_key and job.suspended_s is None)):
            return True
        return not self.is_wanted and bool(self.live_pods)

    @property
    def state(self) -> State:
        if self.is_running:
            return State.RUNNING
        if self.job.deleted or self.job.ending:
            return State.ENDED
        return State.HELD if self.job.suspended else State.RELEASED

    @property
    def delay(self) -> str:
        if self.state != State.RELEASED:
            return ""
        pods = self.live_pods
        placed = f"{sum(pod.holds_gpus for pod in pods)} of its {self.job.pods} pods got a node"
        if obstacle := next((pod.obstacle for pod in pods if not pod.node and pod.obstacle), ""):
            return f"{placed}: {obstacle}"
        return f"{placed}. `kubectl describe job` shows whether the rest were refused."

    def see(self, pod: Pod, now_s: int) -> None:
        before = self.pods.get(pod.uid)
        if before and not pod.is_live and not pod.ended_s:
            pod = pod._replace(ended_s=now_s if before.is_live else before.ended_s)
        self.pods[pod.uid] = pod

    def advance(self, known: Known, now_s: int) -> None:
        if self.is_new:
            self._take_up(known)
        if self.is_running and self._was_resumed():
            resumed_s = self.job.resumed_s or 0
            past = [pod for pod in self.pods.values() if pod.created_s < resumed_s - SKEW_S]
            self._end(past, min(known.since_s or resumed_s, resumed_s), now_s)
        pods = self._attempt()
        if not self.is_running and self._has_begun(pods):
            self._begin(pods)
        if self.is_running:
            self._follow(pods, now_s)
            if not self.is_wanted and not any(pod.holds_gpus for pod in self.pods.values()):
                self._end(pods, self._guess_end_s(known.since_s or now_s), now_s)

    def _take_up(self, known: Known) -> None:
        """Go on from what an earlier process recorded."""
        self.is_new = False
        if (start_s := known.open_stays.get(self.job.asked.id)) is not None:
            self.stays.append(Stay(start_s=start_s, places=()))
        recorded_s = known.since_s if start_s is None else start_s - 1
        ended = (pod for pod in self.pods.values() if not pod.is_live)
        self.spent = {pod.uid for pod in ended if (pod.ended_s or 0) <= (recorded_s or 0)}

    def _was_resumed(self) -> bool:
        """It stopped and was let go again while nobody watched."""
        resumed_s = (self.job.resumed_s or 0) - SKEW_S
        is_older = any(pod.created_s < resumed_s for pod in self.live_pods)
        return self.is_wanted and not self.job.run_key and resumed_s > self.stays[-1].start_s and not is_older

    def _attempt(self) -> list[Pod]:
        """The pods that have had a node since the last stay, live and recent ones first."""
        pods = (pod for pod in self.pods.values() if pod.node and pod.uid not in self.spent)
        ours = (pod for pod in pods if pod.run_key == self.job.run_key)
        return sorted(ours, key=lambda pod: (pod.is_live, pod.bound_s, pod.uid), reverse=True)

    def _has_begun(self, pods: list[Pod]) -> bool:
        job = self.job
        if not pods or not job.run_key or job.ending:
            return bool(pods)
        done = sum(pod.phase == "Succeeded" for pod in pods)
        return len(pods) >= (
            job.pods if job.completions_left is None else min(job.pods, job.completions_left + done)
        )

    def _begin(self, pods: list[Pod]) -> None:
        bound = sorted(pod.bound_s for pod in pods)
        start_s = bound[: self.job.pods][-1] if self.job.run_key else bound[0]
        for last in self.stays[-1:]:
            start_s = max(start_s, last.start_s + 1, last.end_s or 0)
        self.stays.append(Stay(start_s=start_s, places=()))

    def _follow(self, pods: list[Pod], now_s: int) -> None:
        """The nodes that gpufund gave a Job are kept for it. Any other Job has what its pods have."""
        held, places = _places(pod for pod in pods if pod.is_live), self.stays[-1].places
        if not self.job.run_key:
            places = held or places or _places(pods[: self.job.pods])
        else:
            uids = {place.node: place.process_id for place in held}
            places = places or _places(pods[: self.job.pods])
            places = tuple(each._replace(process_id=uids.get(each.node, each.process_id)) for each in places)
            self.broken = self.broken or self._damage(pods, now_s)
        self.stays[-1] = replace(self.stays[-1], places=places)

    def _damage(self, pods: list[Pod], now_s: int) -> str:
        for pod in pods:
            if pod.disruption:
                return f"Kubernetes ended pod {pod.name} on node {pod.node}: {pod.disruption}"
        for pod in self.live_pods if self.is_wanted else ():
            if not pod.node and pod.obstacle:
                return f"Pod {pod.name} has no node: {pod.obstacle}"
            if pod.phase == "Pending" and now_s - pod.bound_s > COME_UP_WITHIN_S:
                cause = f": {pod.obstacle}" if pod.obstacle else ""
                return f"Pod {pod.name} did not start within {format_duration(COME_UP_WITHIN_S)}{cause}"
        return ""

    def _guess_end_s(self, last_read_s: int) -> int:
        job = self.job
        if job.ended_s:
            return job.ended_s
        return job.suspended_s + job.grace_s if job.suspended and job.suspended_s else last_read_s

    def _end(self, pods: list[Pod], guess_s: int, now_s: int) -> None:
        """The guess is for pods that went while nobody watched."""
        job, stay = self.job, self.stays[-1]
        end_s = max((pod.ended_s for pod in pods if pod.ended_s), default=guess_s)
        exit_code = max((pod.exit_code for pod in pods if pod.exit_code is not None), key=abs, default=None)
        if job.ending == "succeeded":
            outcome, exit_code = "finished", 0
        elif self.broken:
            outcome = "lost"
        elif job.ending == "failed":
            outcome, exit_code = "finished", exit_code or 1
        else:
            outcome = job.ending or ("cancelled" if job.deleted else "preempted")
        self.stays[-1] = replace(
            stay,
            end_s=max(min(end_s, now_s), stay.start_s),
            outcome=outcome,
            exit_code=exit_code,
            detail=self.broken if outcome == "lost" else job.detail,
        )
        self.spent.update(pod.uid for pod in pods)
        self.broken = ""


def _places(pods: Iterable[Pod]) -> tuple[Place, ...]:
    gpus, uids = Counter[str](), {}
    for pod in pods:
        gpus[pod.node] += pod.gpus
        uids[pod.node] = pod.uid
    return tuple(Place(node, gpus[node], process_id=uids[node]) for node in sorted(gpus))
