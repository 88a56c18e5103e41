"""Surrogate keys: identity columns in a load, and numbering rows by INSERT ... SELECT."""

from functools import partial

from .. import answers, tables
from ..lab import Lab
from ..results import Result, row, show
from ..systems.base import System, timed
from ..systems.embedded import DuckDb


def check_keys(system: System, rows: int) -> None:
    sql = "SELECT COUNT(DISTINCT sk) FROM keyed"
    answers.check(system.name, sql, system.query(sql), [[rows]])
    system.drop("keyed")


@row("load-identity")
def load_identity(lab: Lab) -> Result:
    ampdb, table = lab.ampdb, tables.events(lab.scaled(10_000_000))
    given = tables.Table("keyed", table.data.drop_columns("id"))
    frames, target = ampdb.frames(given), f"keyed ({', '.join(given.data.column_names)})"

    def once() -> float:
        ampdb.define(
            "keyed", f"sk BIGINT GENERATED ALWAYS AS IDENTITY, {given.columns()}", ["sk"], enforce=True
        )
        return len(table) / ampdb.copy(target, frames, "FORMAT arrow")

    rate = lab.median(once)
    check_keys(ampdb, len(table))
    work = f"{show(len(table))} events keyed by an identity column, against a plain load"
    return Result(work, "rows/s", {"ampdb": rate}, 0.9, baseline=lab.load_rate(ampdb, table))


def numbering(order: str, lab: Lab) -> Result:
    def once(system: System) -> float:
        system.define("keyed", f"sk BIGINT, {lab.events.columns()}", (), enforce=False)
        seconds = timed(
            lambda: system.query(f"INSERT INTO keyed SELECT ROW_NUMBER() OVER ({order}), * FROM events")
        )
        return seconds + (timed(lambda: system.query("CHECKPOINT")) if isinstance(system, DuckDb) else 0)

    seconds = {}
    for system in lab.beside("DuckDB"):
        lab.ensure(system, lab.events)
        seconds[system.name] = lab.median(partial(once, system))
        check_keys(system, len(lab.events))
    return Result(f"{show(len(lab.events))} events keyed by ROW_NUMBER() OVER ({order})", "s", seconds, 2)


row("number-in-order")(partial(numbering, "ORDER BY id"))
row("number-any-order")(partial(numbering, ""))
