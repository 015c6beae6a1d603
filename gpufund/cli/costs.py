"""`gpufund statement`, `refund`, `price`, `cap` and `notices`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from accounts.base.errors import Refused
from accounts.base.units import GPU, HOUR, format_gpu_time
from budgets.costs.money import format_money
from gpufund.cli import caps, notices
from gpufund.cli.caps import typed_number
from gpufund.cli.client import connect
from gpufund.cli.jobs import JobId, OnePool, OptionalReason, show_cost
from gpufund.cli.output import AsJson, PoolName, Reason, format_time, print_json, print_table, say
from gpufund.cli.usage import End, Start

app = typer.Typer()
prices = typer.Typer(help="Set and list the prices of pools.", no_args_is_help=True)
app.add_typer(prices, name="price")
app.add_typer(caps.app, name="cap")
app.command()(notices.notices)

_TOTALS = {"person": "people", "account": "accounts", "payer": "payers"}


@app.command()
def statement(
    account: Annotated[str | None, typer.Option(help="By default, all that you may see.")] = None,
    person: Annotated[str | None, typer.Option(help="Only this person's jobs.")] = None,
    pool: OnePool = None,
    month: Annotated[str | None, typer.Option(help="Like 2030-03. This month by default.")] = None,
    start: Start = None,
    end: End = None,
    by: Annotated[
        Literal["person", "account", "payer", "job"], typer.Option(help="What each row is.")
    ] = "person",
    out: Annotated[Path | None, typer.Option(help="Save every line in this .csv or .xlsx file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what an account used and what that cost, as the ledger has it."""
    client = connect()
    query = {"account": account, "person": person, "pool": pool, "month": month, "from": start, "to": end}
    if out:
        if (kind := out.suffix.lower()[1:]) not in ("csv", "xlsx"):
            raise Refused(f"{out.name} is neither CSV nor XLSX. End its name in .csv or .xlsx.")
        out.write_bytes(client.download(f"statement/{kind}/", **query))
        say(f"Saved {out}.")
        return
    found = client.get("statement/totals/", **query)
    if by == "job":
        found["lines"] = client.pages("statement/lines/", **query)
    if as_json:
        print_json(found)
    else:
        _print_statement(found, by)


def _print_statement(found: dict[str, Any], by: str) -> None:
    def amounts(row: dict[str, Any]) -> list[str]:
        cost = "" if row["cost"] is None else format_money(row["cost"], found["currency"])
        return [f"{row['gpu_seconds'] / HOUR:,.3f}", cost]

    whose = found["account"] or "All that you may see"
    say(f"{whose}, from {format_time(found['start'])} up to {format_time(found['end'])}.\n")
    if by == "job":
        headers = ["job", "name", "person", "paid by", "GPU-hours", "cost", "correction"]
        rows = [
            [each["job"], each["job_name"], each["person"], _payer(each), *amounts(each), each["reason"]]
            for each in found["lines"]
        ]
    else:
        headers = [by, "GPU-hours", "cost"]
        rows = [[name, *amounts(each)] for name, each in found[_TOTALS[by]].items()]
    print_table(headers, rows, right=["GPU-hours", "cost"], empty="The ledger has no time in this period.")
    total, simulated = found["total"], " It includes simulated GPUs." * found["simulated"]
    held, charged = (format_gpu_time(total[key] * GPU) for key in ("gpu_seconds", "charged_gpu_seconds"))
    if rows:
        cost = show_cost(total | {"currency": found["currency"]})
        say(f"\nIn all: {held}, with {charged} charged{f', for {cost}' * bool(cost)}.{simulated}")
    if unbooked := found["unbooked_gpu_seconds"]:
        say(f"Running jobs have held another {format_gpu_time(unbooked * GPU)}, which is booked on the hour.")


def _payer(line: dict[str, Any]) -> str:
    return f"grant {line['grant']}" if line["grant"] else line["paid_by"] or "nothing"


@app.command()
def refund(
    job_id: JobId,
    reason: Reason,
    gpu_hours: Annotated[
        str | None, typer.Option(metavar="N", help="By default, all that was charged.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Stop charging for time that a job held. For the managers of its account."""
    body = {"reason": reason, "gpu_hours": None if gpu_hours is None else typed_number(gpu_hours)}
    job = connect().post(f"jobs/{job_id}/refund/", body)
    if as_json:
        print_json(job)
        return
    charged = format_gpu_time((job["charged_gpu_seconds"] + job["corrected_gpu_seconds"]) * GPU)
    say(f"Refunded. Job {job_id} is now charged {', '.join(filter(None, [charged, show_cost(job)]))}.")


@prices.command("set")
def set_price(
    amount: Annotated[str, typer.Argument(help="Per GPU-hour, like 2.50.", show_default=False)],
    pool: PoolName = None,
    start: Start = None,
    reason: OptionalReason = "",
) -> None:
    """Set what a charged GPU-hour costs, from now or from a date."""
    body = {"pool": pool, "per_gpu_hour": typed_number(amount), "starts_at": start, "reason": reason}
    price = connect().post("prices/", body)
    say(f"Pool {price['pool']} costs {_price(price)} a GPU-hour from {format_time(price['starts_at'])}.")


@prices.command("list")
def list_prices(pool: OnePool = None, as_json: AsJson = False) -> None:
    """List every price, oldest first."""
    found = connect().pages("prices/", pool=pool)
    if as_json:
        print_json(found)
        return
    rows = [(each["pool"], format_time(each["starts_at"]), _price(each), each["reason"]) for each in found]
    empty = "No pool has a price. An operator can set one with `gpufund price set`."
    print_table(["pool", "from", "per GPU-hour", "reason"], rows, right=["per GPU-hour"], empty=empty)


def _price(price: dict[str, Any]) -> str:
    return format_money(price["per_gpu_hour"], price["currency"])
