"""Giving rows surrogate keys by INSERT ... SELECT. Only ampdb enforces the new key."""

from functools import partial

from .. import answers
from ..lab import Lab
from ..results import Result, row, show
from ..systems.base import System, timed


def keying(order: str, lab: Lab) -> Result:
    table = lab.events
    insert = f"INSERT INTO keyed SELECT ROW_NUMBER() OVER ({order}), * FROM {table.name}"
    # The events' ids count from 0.
    misnumbered = "COUNT(*) FILTER (WHERE surrogate <> id + 1)" if order else "0"
    check = f"SELECT COUNT(*), MIN(surrogate), MAX(surrogate), {misnumbered} FROM keyed"

    def once(system: System) -> float:
        system.define("keyed", f"surrogate BIGINT, {table.columns()}", ["surrogate"], enforce=system is lab.ampdb)
        seconds = timed(lambda: system.query(insert))
        answers.check(system.name, check, system.query(check), [[len(table), 1, len(table), 0]])
        system.drop("keyed")
        return seconds

    seconds = {}
    for system in lab.beside("DuckDB"):
        lab.ensure(system, table)
        seconds[system.name] = lab.median(partial(once, system))
    work = f"{show(len(table))} events keyed by `ROW_NUMBER() OVER ({order})`, key enforced in ampdb only"
    return Result(work, "s", seconds, 2)


row("keying")(partial(keying, "ORDER BY id"))
row("keying-unordered")(partial(keying, ""))
