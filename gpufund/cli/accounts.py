"""`gpufund account`."""

from typing import Annotated

import typer

from accounts.base.errors import Forbidden
from accounts.base.paths import clean_path
from gpufund.cli.client import Client, connect
from gpufund.cli.output import AsJson, Reason, print_json, print_table, say

app = typer.Typer(help="Add, list, move and archive accounts.", no_args_is_help=True)


@app.command()
def add(path: str, description: Annotated[str, typer.Option(help="What it is for.")] = "") -> None:
    """Add an account, with no share yet."""
    account = connect().post("accounts/", {"path": path, "description": description})
    say(f"Added {account['path']}. Give it a share with `gpufund budget set`.")


@app.command("list")
def list_accounts(
    archived: Annotated[bool, typer.Option("--archived", help="List the archived ones instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the accounts that your roles reach."""
    accounts = [each for each in connect().pages("accounts/") if bool(each["archived_at"]) == archived]
    accounts.sort(key=lambda each: each["path"].split("/"))
    if as_json:
        print_json(accounts)
        return
    rows = [(each["path"], each["description"]) for each in accounts]
    print_table(["account", "description"], rows, empty="No accounts.")


@app.command()
def move(path: str, new_path: str, reason: Reason) -> None:
    """Move or rename an account: gpufund account move language/data platform/data"""
    client = connect()
    moved = client.post(f"{_route(client, path)}move/", {"path": new_path, "reason": reason})
    say(f"Moved {path} to {moved['path']}. It keeps its percentage, now of its new parent.")


@app.command()
def archive(path: str, reason: Reason) -> None:
    """Archive an account and all below it. Its history stays."""
    client = connect()
    archived = client.post(f"{_route(client, path)}archive/", {"reason": reason})
    say(f"Archived {archived['path']}. Its share is free to give again.")


@app.command()
def restore(path: str) -> None:
    """Bring an archived account back, with no share."""
    client = connect()
    say(f"Restored {client.post(f'{_route(client, path)}restore/')['path']}.")


def _route(client: Client, path: str) -> str:
    found = client.get("accounts/", path=clean_path(path))["results"]
    if not found:
        raise Forbidden(f"You have no role in {path}. Ask one of its managers or an operator.")
    return f"accounts/{found[0]['id']}/"
