"""`gpufund pool`."""

from typing import Annotated, Any

import typer

from accounts.base.errors import Refused
from accounts.base.paths import clean_name
from gpufund.cli.client import connect
from gpufund.cli.output import AsJson, print_json, print_table, say

app = typer.Typer(help="Add and list pools, and change their settings.", no_args_is_help=True)

Preset = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="House rules and caps: small (3 to 5 people), medium (6 to 15) or large."
    ),
]


@app.command()
def add(name: str) -> None:
    """Add a pool, with the default settings."""
    say(f"Added the pool {connect().post('pools/', {'name': name})['name']}.")


@app.command("list")
def list_pools(as_json: AsJson = False) -> None:
    """List the pools, each with the settings in which it differs from the defaults."""
    from budgets.rules import Rules

    pools = connect().pages("pools/")
    if as_json:
        print_json(pools)
        return
    defaults = Rules().shown().items()
    rows = [
        (
            pool["name"],
            " ".join("=".join(each) for each in sorted(pool["settings"].items()) if each not in defaults),
        )
        for pool in pools
    ]
    print_table(["pool", "changed settings"], rows, empty="No pools.")


@app.command()
def show(
    pool: Annotated[str | None, typer.Argument(help="Needed only where there are several.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a pool's settings and what each means."""
    from budgets.rules import SETTINGS

    client = connect()
    pools = [client.get(f"pools/{clean_name(pool)}/")] if pool else client.pages("pools/")
    if len(pools) != 1:
        raise Refused(f"There are {len(pools)} pools. Name one that `gpufund pool list` shows.")
    if as_json:
        print_json(pools[0])
        return
    rows = [
        (key, value, SETTINGS[key].meaning if key in SETTINGS else "")
        for key, value in pools[0]["settings"].items()
    ]
    print_table(["setting", "value", "meaning"], rows)


@app.command("set")
def change(
    pool: str,
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="Like grace=60s window=7d.")
    ] = None,
    preset: Preset = None,
    reason: Annotated[str, typer.Option(help="Why, for the history.")] = "",
) -> None:
    """Change settings: all of them or none. `gpufund pool show` lists them."""
    typed, route = parse_settings(settings or []), f"pools/{clean_name(pool)}/"
    if preset:
        report_preset(
            connect().post(f"{route}preset/", {"preset": preset, "settings": typed, "reason": reason})
        )
        return
    if not typed:
        raise Refused("There is nothing to set. Give KEY=VALUE, like grace=60s, or --preset NAME.")
    changed = connect().patch(route, {"settings": typed, "reason": reason})
    say(f"{changed['name']}: " + " ".join(f"{key}={changed['settings'][key]}" for key in typed))


def report_preset(applied: dict[str, Any]) -> None:
    settings = ", ".join(f"{key}={value}" for key, value in applied["settings"].items())
    say(f"The {applied['preset']} preset is applied: {settings}.")
    if caps := applied["daily_caps"]:
        hours = sorted({cap["gpu_hours"] for cap in caps})
        span = f"{hours[0]:,.0f}" + f" to {hours[-1]:,.0f}" * (len(hours) > 1)
        say(f"Each account has a {'hard' if caps[0]['hard'] else 'soft'} cap of {span} GPU-hours a day.")
    else:
        say("It set no caps. They are sized to GPUs and shares, so apply it again once the pool has both.")


def parse_settings(settings: list[str]) -> dict[str, str]:
    typed: dict[str, str] = {}
    for setting in settings:
        key, _, value = (part.strip() for part in setting.partition("="))
        if not (key and value):
            raise Refused(f"{setting!r} is not a setting. Write KEY=VALUE with no spaces, like grace=60s.")
        if typed.setdefault(key, value) != value:
            raise Refused(f"{key} is given twice. Give it one value.")
    return typed
