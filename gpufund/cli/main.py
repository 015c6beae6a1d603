"""The `gpufund` command. It must start fast, so each command imports what is heavy only when it runs."""

import sys
from typing import Annotated

import typer

from accounts.base.errors import Refused
from gpufund.cli import (
    accounts,
    budgets,
    clusters,
    collect,
    costs,
    imports,
    jobs,
    login,
    nodes,
    operate,
    people,
    pools,
    requests,
    roles,
    scenario,
    submit,
    team,
    tokens,
    usage,
    work,
)
from gpufund.cli.agent import agent
from gpufund.cli.output import say
from gpufund.cli.simulate import simulate
from gpufund.cli.up import up

app = typer.Typer(
    help="Share scarce GPUs by funding work with GPU time.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(up)
app.command()(agent)
app.command()(simulate)
app.command()(login.login)
app.command(context_settings={"allow_interspersed_args": False})(submit.submit)
for command in (jobs.job, jobs.queue, jobs.why, jobs.logs, jobs.cancel, usage.usage):
    app.command()(command)
for group in (work, costs, requests, collect, team, clusters, imports, operate):
    app.add_typer(group.app)
app.add_typer(budgets.app, name="budget")
app.add_typer(accounts.app, name="account")
app.add_typer(people.app, name="person")
app.add_typer(roles.app, name="role")
app.add_typer(tokens.app, name="token")
app.add_typer(pools.app, name="pool")
app.add_typer(nodes.app, name="node")
app.add_typer(scenario.app, name="scenario")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"gpufund {version('gpufund')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before the command."""


def main() -> None:
    try:
        app(prog_name="gpufund")
    except Refused as error:
        say(f"Error: {error}", err=True)
        sys.exit(1)
    except OSError as error:
        if not error.filename:
            raise
        say(f"Error: Cannot use {error.filename}: {error.strerror}. Check the path.", err=True)
        sys.exit(1)
