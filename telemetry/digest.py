"""Each channel's digest of yesterday: use per GPU, waits, and who held the most idle time."""

from collections import defaultdict
from datetime import timedelta
from urllib.parse import urlencode

from django.utils import timezone

from accounts.base import clock
from accounts.base.units import format_gpu_time
from accounts.models import Person
from accounts.models.notices import Channel, Delivery
from budgets.costs.prices import format_money
from scheduling.models import Device
from telemetry.dashboards.figures import Figures
from telemetry.dashboards.pyramid import fractions
from telemetry.dashboards.queues import waits
from telemetry.dashboards.scope import Scope
from telemetry.dashboards.sums import ratio, use_by
from telemetry.models.totals import PoolDay
from telemetry.templatetags.dashboards import percent, wait
from telemetry.totals.activity import activity_by, hours_in

SENDING_HOUR = 8
MOST_NODES = 12
IDLE_HOLDERS = 3


def send_digests() -> None:
    """In the site's morning. An account's channel hears of that account's use and waits only."""
    now = timezone.localtime(clock.now())
    day = now.date() - timedelta(days=1)
    built = list(PoolDay.objects.filter(day=day).values_list("basis", flat=True))
    if now.hour < SENDING_HOUR or not built or not all(built):
        return
    key = f"digest:{day}"
    for channel in Channel.objects.exclude(deliveries__key=key).select_related("account"):
        if not channel.topics or "digest" in channel.topics:
            subject, body = write_digest(Scope(None, day, day, account=channel.account))
            query = {"from": day, "through": day} | ({"account": channel.account} if channel.account else {})
            link = f"/dashboards/?{urlencode(query)}"
            post = Delivery(channel=channel, key=key, kind="digest", subject=subject, body=body, link=link)
            Delivery.objects.bulk_create([post], ignore_conflicts=True)


def write_digest(scope: Scope) -> tuple[str, str]:
    figures = Figures(scope)
    levels = fractions(figures.pool, figures.impact, figures.use)
    subject = f"{scope.account or 'GPUs'} on {scope.first}{' (simulated GPUs)' * scope.is_simulated}"
    names = ("availability", "occupancy", "impact", "utilisation")
    parts = {
        "Overall": [", ".join(f"{name} {percent(ratio(*levels[name]))}" for name in names)],
        "Use per GPU": _use_per_gpu(scope) or ["No samples."],
        "Waits": _waits(figures) or ["No job started or waited."],
        "Largest idle holders": _idle_holders(scope)
        or ["None." if figures.use.sampled_mgpu_s else "No samples."],
    }
    body = "\n\n".join("\n".join([title, *(f"- {line}" for line in lines)]) for title, lines in parts.items())
    return f"{subject}: {format_gpu_time(figures.use.held_mgpu_s)} held", body


def _use_per_gpu(scope: Scope) -> list[str]:
    """A line for each node. Of many nodes, the least busy."""
    hours = hours_in(scope.start, scope.end)
    seen = activity_by("device", hours.filter(account__in=scope.accounts()) if scope.account else hours)
    devices = Device.objects.filter(installed=True, node__retired_at=None)
    nodes: defaultdict[str, dict[int, float | None]] = defaultdict(dict)
    for key, node, index in devices.values_list("pk", "node__name", "index") if seen else []:
        if key in seen:
            nodes[node][index] = ratio(seen[key].busy_mgpu_s, seen[key].sampled_mgpu_s)
        elif scope.account is None:
            nodes[node][index] = None
    least = sorted(nodes, key=lambda node: (sum(filter(None, nodes[node].values())) / len(nodes[node]), node))
    lines = [
        f"{node}: " + ", ".join(f"#{index} {percent(busy)}" for index, busy in nodes[node].items())
        for node in sorted(least[:MOST_NODES])
    ]
    return lines + [f"And {len(least) - MOST_NODES:,} busier nodes."] * (len(least) > MOST_NODES)


def _waits(figures: Figures) -> list[str]:
    lines = []
    for each in waits(figures):
        times = f"mean {wait(each.mean_wait_seconds)}, longest {wait(each.longest_wait_seconds)}"
        facts = [f"{each.started:,} started ({times})"] * bool(each.started)
        facts += [f"{each.still_waiting:,} still waiting"] * bool(each.still_waiting)
        lines.append(f"Jobs of {each.gpus} GPU{'s' * (each.gpus != '1')}: {', '.join(facts)}")
    return lines


def _idle_holders(scope: Scope) -> list[str]:
    uses = use_by(scope, "person")
    idlest = sorted(
        (key for key in uses if uses[key].idle_mgpu_s), key=lambda key: (-uses[key].idle_mgpu_s, key)
    )
    people, lines = Person.objects.in_bulk(idlest[:IDLE_HOLDERS]), []
    for key in idlest[:IDLE_HOLDERS]:
        use = uses[key]
        worth = "" if use.idle_cost is None else f", worth {format_money(use.idle_cost)}"
        held = format_gpu_time(use.held_mgpu_s)
        lines.append(f"{people[key]}: {format_gpu_time(use.idle_mgpu_s)} idle of {held}{worth}")
    return lines
