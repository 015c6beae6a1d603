"""`gpufund token`."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import typer

from accounts.base import clock
from accounts.base.errors import NotFound
from accounts.base.units import parse_duration
from gpufund.cli.client import connect
from gpufund.cli.output import AsJson, format_time, print_json, print_table, say

app = typer.Typer(help="Create, list and revoke keys to the API.", no_args_is_help=True)


class Scope(StrEnum):
    READ = "read"
    WRITE = "write"


@app.command()
def create(
    person: Annotated[str | None, typer.Option(help="Whose it is; by default yours.")] = None,
    scope: Annotated[Scope, typer.Option(help="Whether it may change anything.")] = Scope.WRITE,
    label: Annotated[str, typer.Option(help="What it is for.")] = "",
    expires: Annotated[
        str | None, typer.Option(help="How long it lasts, like 90d; by default for good.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. It is shown only once."""
    expires_at = None if expires is None else str(clock.now() + timedelta(seconds=parse_duration(expires)))
    client = connect()
    token = client.post(
        "tokens/", {"person": person, "scope": scope, "label": label, "expires_at": expires_at}
    )
    if as_json:
        print_json(token)
        return
    say(f"Token {token['id']} of {token['person']}, for `gpufund login {client.url}`. Copy it now:", err=True)
    say(token["token"])


@app.command("list")
def list_tokens(
    person: Annotated[str | None, typer.Option(help="Only this person's.")] = None, as_json: AsJson = False
) -> None:
    """List your tokens or, for an operator, everyone's."""
    tokens = connect().pages("tokens/", person=person)
    if as_json:
        print_json(tokens)
        return
    rows = [
        (t["id"], t["person"] or t["node"], t["scope"], t["state"], format_time(t["expires_at"]), t["label"])
        for t in tokens
    ]
    print_table(
        ["id", "holder", "scope", "state", "expires", "label"], rows, right=["id"], empty="No tokens."
    )


@app.command()
def revoke(token_id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """Make a token useless, at once."""
    try:
        token = connect().post(f"tokens/{token_id}/revoke/")
    except NotFound:
        raise NotFound(f"You have no token {token_id}. See `gpufund token list`.") from None
    say(f"Revoked token {token_id} of {token['person'] or token['node']}.")
