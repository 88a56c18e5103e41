"""What the rows share: systems that start on first use, loaded tables, and ways to time them."""

import random
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import duckdb

from . import answers, device, install, tables
from .answers import Rows
from .options import Options
from .systems.base import BATCH_ROWS, System
from .systems.embedded import ClickHouse, DuckDb
from .systems.servers import Ampdb, Postgres, Server
from .systems.wire import ServerError
from .tables import Table

# A figure for each system's name.
Figures = dict[str, float]
# A query, or a function that makes one with fresh literals.
Query = str | Callable[[random.Random], str]
# Runs agree when the largest figure is within this factor of the smallest.
AGREEMENT = 1.05


class Lab:
    def __init__(self, options: Options, directory: Path) -> None:
        self.options, self.directory = options, directory
        self.started: dict[str, System] = {}
        # The rows in each system's table of each name, for tables that hold just what was generated.
        self.loaded: dict[tuple[str, str], int] = {}
        self.figures: dict[Hashable, float] = {}

    def close(self) -> None:
        for system in self.started.values():
            system.close()

    @contextmanager
    def time_limit(self) -> Iterator[None]:
        """Kills ampdb when the time is up, so that a row that hangs fails."""
        deadline = time.monotonic() + self.options.limit
        timer = threading.Timer(self.options.limit, self.ampdb.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if time.monotonic() >= deadline:
                timer.join()
                raise TimeoutError(f"stopped after {self.options.limit} s")

    def recover(self) -> None:
        """After a failed row. The tables that are loaded stay, unless ampdb cannot start on them."""
        try:
            self.ampdb.restart()
        except ServerError:
            shutil.rmtree(self.started.pop("ampdb").directory)
            self.loaded = {key: rows for key, rows in self.loaded.items() if key[0] != "ampdb"}

    def scaled(self, rows: int) -> int:
        return int(rows * self.options.scale)

    @cached_property
    def programs(self) -> Path:
        return self.options.postgres or install.postgres(self.options.cache)

    @cached_property
    def device(self) -> device.Device:
        return device.measure(self.directory)

    @cached_property
    def events(self) -> Table:
        return tables.events(self.scaled(20_000_000))

    def system(self, name: str) -> System:
        starters: dict[str, Callable[[Path], System]] = {
            "ampdb": lambda path: Ampdb(self.options.ampdb, path, self.programs),
            "DuckDB": DuckDb,
            "ClickHouse": ClickHouse,
            "PostgreSQL": lambda path: Postgres(path, self.programs),
        }
        if name not in self.started:
            self.started[name] = starters[name](self.directory / name)
        return self.started[name]

    @property
    def ampdb(self) -> Ampdb:
        system = self.system("ampdb")
        assert isinstance(system, Ampdb)
        return system

    def beside(self, *peers: str) -> list[System]:
        """ampdb, and then these peers."""
        return [self.system(name) for name in ("ampdb", *(() if self.options.alone else peers))]

    def servers(self) -> list[Server]:
        return [system for system in self.beside("PostgreSQL") if isinstance(system, Server)]

    def median(self, measure: Callable[[], float]) -> float:
        """Stops once a majority of the runs agree, as the rest could not move the median outside of them."""
        figures = [measure() for _ in range(self.options.runs // 2 + 1)]
        if max(figures) > min(figures) * AGREEMENT:
            figures += [measure() for _ in range(self.options.runs - len(figures))]
        return statistics.median(figures)

    def shared(self, key: Hashable, measure: Callable[[], float]) -> float:
        """A figure that several rows need is measured once."""
        if key not in self.figures:
            self.figures[key] = measure()
        return self.figures[key]

    def reference(self, table: Table, sql: str) -> Rows:
        """The right answer, from DuckDB on the generated data itself."""
        with duckdb.connect() as connection:
            connection.register(table.name, table.data)
            rows: Rows = connection.execute(sql).fetchall()
            return rows

    def check_loaded(self, system: System, table: Table) -> None:
        sql = table.totals()
        answers.check(system.name, sql, system.query(sql), self.reference(table, sql))

    def ensure(self, system: System, table: Table) -> None:
        """Loads a table, unless it is there, and waits for its merges."""
        if self.loaded.get((system.name, table.name)) != len(table):
            system.create(table, enforce=isinstance(system, Server))
            system.load(table)
            system.settle(table.name)
            self.loaded[system.name, table.name] = len(table)

    def load_rate(
        self,
        system: System,
        table: Table,
        batch_rows: int = BATCH_ROWS,
        connections: int = 2,
        *,
        enforce: bool = False,
    ) -> float:
        """Rows a second into a new table. ampdb always enforces the key."""
        key = (system, table.name, len(table), batch_rows, connections, enforce or isinstance(system, Ampdb))
        table = table.named("loading")

        def once() -> float:
            system.create(table, enforce=enforce)
            return len(table) / system.load(table, batch_rows, connections)

        def checked() -> float:
            rate = self.median(once)
            self.check_loaded(system, table)
            system.drop(table.name)
            return rate

        return self.shared(key, checked)

    def query_seconds(
        self,
        systems: Sequence[System],
        query: Query,
        right: Callable[[str], Rows],
        tolerance: float = 0,
    ) -> Figures:
        """The median time of a query after one run to warm up. Every answer is checked."""
        literals = random.Random(1)
        runs = 2 * self.options.runs
        texts = [query if isinstance(query, str) else query(literals) for _ in range(runs)]
        right_rows = {sql: right(sql) for sql in set(texts)}
        figures = {}
        for system in systems:
            times = []
            for sql in texts:
                started = time.perf_counter()
                found = system.query(sql)
                times.append(time.perf_counter() - started)
                answers.check(system.name, sql, found, right_rows[sql], tolerance)
            figures[system.name] = statistics.median(times[1:])
        return figures

    def scan_seconds(self, table: Table, query: Query) -> Figures:
        """Times a query on a generated table, in ampdb and the two columnar peers."""
        systems = self.beside("DuckDB", "ClickHouse")
        for system in systems:
            self.ensure(system, table)
        return self.query_seconds(systems, query, lambda sql: self.reference(table, sql))
