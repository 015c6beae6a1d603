"""`gpufund role`."""

from enum import StrEnum
from typing import Annotated

import typer

from accounts.base.errors import NotFound
from accounts.base.paths import clean_name, clean_path
from gpufund.cli.client import connect
from gpufund.cli.output import AsJson, print_json, print_table, say

app = typer.Typer(help="Give, remove and list roles. A role reaches down the tree.", no_args_is_help=True)


class Kind(StrEnum):
    VIEWER = "viewer"
    MEMBER = "member"
    MANAGER = "manager"


Role = Annotated[Kind, typer.Argument(case_sensitive=False, help="viewer, member or manager.")]


@app.command()
def add(person: str, role: Role, account: str) -> None:
    """Give a role: gpufund role add ana member language/pretraining"""
    given = connect().post("roles/", {"person": person, "account": account, "role": role})
    say(f"{given['person']} is a {role} of {given['account']}.")


@app.command()
def remove(person: str, role: Role, account: str) -> None:
    """Take a role away."""
    client = connect()
    roles = client.pages("roles/", person=clean_name(person), account=clean_path(account))
    held = next((each for each in roles if each["role"] == role), None)
    if held is None:
        raise NotFound(f"{person} was not given the role {role} in {account}. See `gpufund role list`.")
    client.delete(f"roles/{held['id']}/")
    say(f"Removed {held['person']} as a {role} of {held['account']}.")


@app.command("list")
def list_roles(
    person: Annotated[str | None, typer.Option(help="Only this person's.")] = None,
    account: Annotated[str | None, typer.Option(help="Only those given in this account.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the roles in the accounts that you can see."""
    roles = connect().pages("roles/", person=person, account=account)
    if as_json:
        print_json(roles)
        return
    columns = ["account", "person", "role"]
    print_table(columns, [[each[column] for column in columns] for each in roles], empty="No roles.")
