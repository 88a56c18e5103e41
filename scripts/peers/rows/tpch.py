"""TPC-H. Its files, queries and answers come from the tpchgen crate, through `ampdb bench tpch-files`."""

import json
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import answers
from ..answers import Rows
from ..lab import Lab
from ..results import Result, row, show
from ..systems.base import System, timed
from ..systems.embedded import DuckDb
from ..systems.servers import Server, command

# The reference answers are rounded to two places, and ClickHouse cuts some quotients to two.
TOLERANCE = 0.0101


class Tpch:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.scale = lab, f"scale {lab.options.scale:g}"
        self.directory = lab.options.cache / f"tpch-{lab.options.scale:g}"
        index = self.directory / "tpch.json"
        if not index.exists():
            command(lab.options.ampdb, "bench", "tpch-files", self.directory, f"--scale={lab.options.scale}")
        contents = json.loads(index.read_text())
        self.tables: dict[str, str] = contents["tables"]
        self.queries: list[str] = contents["queries"]
        self.answers: list[Rows] | None = contents["answers"]

    def file(self, name: str) -> Path:
        return self.directory / f"{name}.csv"

    def define(self, system: System, name: str, *, enforce: bool = False) -> None:
        """ampdb always enforces the key."""
        columns, _, key = self.tables[name].partition(", PRIMARY KEY ")
        system.define(name, columns, key.strip("()").split(", "), enforce=enforce or system.name == "ampdb")
        self.lab.loaded.pop((system.name, name), None)

    def ensure(self, system: System, *names: str) -> None:
        for name in names:
            if (system.name, name) not in self.lab.loaded:
                self.define(system, name, enforce=isinstance(system, Server))
                system.load_file(name, self.file(name))
                system.settle(name)
                self.lab.loaded[system.name, name] = 0

    def right(self, sql: str) -> Rows:
        """The reference answer at scale 1, and DuckDB's at any other."""
        if self.answers is not None:
            return self.answers[self.queries.index(sql)]
        duckdb = self.lab.system("DuckDB")
        self.ensure(duckdb, *(name for name in self.tables if re.search(rf"\b{name}\b", sql)))
        return [[f"{v:f}" if isinstance(v, float) else v for v in found] for found in duckdb.query(sql)]

    def check_lineitem(self, system: System) -> None:
        self.lab.loaded[system.name, "lineitem"] = 0
        for sql in (self.queries[0], self.queries[5]):
            answers.check(system.name, sql, system.query(sql), self.right(sql), TOLERANCE)

    def load_seconds(self, system: System, load: Callable[[], object]) -> float:
        def once() -> float:
            self.define(system, "lineitem")
            return timed(load)

        seconds = self.lab.median(once)
        if system is self.lab.ampdb:
            self.lab.ampdb.restart()
        system.settle("lineitem")
        self.check_lineitem(system)
        return seconds


@row("lineitem-load")
def lineitem_load(lab: Lab) -> Result:
    tpch = Tpch(lab)
    systems = lab.beside("DuckDB", "ClickHouse", "PostgreSQL")
    seconds = {
        system.name: tpch.load_seconds(system, partial(system.load_file, "lineitem", tpch.file("lineitem")))
        for system in systems
    }
    work = f"lineitem at {tpch.scale} from CSV, by psql's `\\copy`, key enforced in ampdb only"
    return Result(work, "s", seconds, 2, note="Q1 and Q6 are right after `kill -9`")


@row("lineitem-disk")
def lineitem_disk(lab: Lab) -> Result:
    tpch, sizes = Tpch(lab), {}
    for system in lab.beside("ClickHouse"):
        tpch.ensure(system, "lineitem")
        sizes[system.name] = float(system.disk_bytes("lineitem"))
    if not lab.options.alone:
        duckdb = DuckDb(lab.directory / "lineitem-keyed")
        duckdb.query(f"CREATE TABLE lineitem ({tpch.tables['lineitem']})")
        duckdb.load_file("lineitem", tpch.file("lineitem"))
        sizes[duckdb.name] = duckdb.disk_bytes("lineitem")
        duckdb.close()
    work = f"lineitem at {tpch.scale} on disk, against DuckDB with its key"
    return Result(work, "B", sizes, 1, sizes.get("DuckDB"))


def lineitem_query(number: int, lab: Lab) -> Result:
    tpch, systems = Tpch(lab), lab.beside("DuckDB", "ClickHouse")
    for system in systems:
        tpch.ensure(system, "lineitem")
    seconds = lab.query_seconds(systems, tpch.queries[number - 1], tpch.right, TOLERANCE)
    return Result(f"TPC-H Q{number} at {tpch.scale}", "s", seconds, 2)


row("tpch-q1")(partial(lineitem_query, 1))
row("tpch-q6")(partial(lineitem_query, 6))


@row("tpch-all")
def all_queries(lab: Lab) -> Result:
    tpch, systems = Tpch(lab), lab.beside("DuckDB")
    for system in systems:
        tpch.ensure(system, *tpch.tables)
    times = [lab.query_seconds(systems, sql, tpch.right, TOLERANCE) for sql in tpch.queries]
    totals = {system.name: sum(each[system.name] for each in times) for system in systems}
    slowest = sorted(enumerate(times, 1), key=lambda query: -query[1]["ampdb"])[:3]
    note = "slowest: " + ", ".join(f"Q{number} {show(each['ampdb'], 's')}" for number, each in slowest)
    if not lab.options.alone:
        ratios = [each["DuckDB"] / each["ampdb"] for each in times]
        note += f"; geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x"
    return Result(f"all 22 TPC-H queries at {tpch.scale}", "s", totals, 0.7, note=note)
