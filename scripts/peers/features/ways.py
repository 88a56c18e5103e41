"""Times a statement through each way in, and checks its answer against the peer's."""

import csv
import io
import statistics
import time
from collections.abc import Iterator
from functools import partial

from .. import answers
from ..answers import Rows
from ..lab import Figures
from ..systems.base import System
from ..systems.servers import Ampdb, Server, command, text_rows
from .data import Size, tracking
from .statements import Feature, Sql

TEXT, PREPARED, COPY, COMMAND = WAYS = ("SQL text", "Prepared", "COPY", "Command line")
# Averages and sums of floats come with different numbers of places.
TOLERANCE = 0.001
# A quick statement is run this many times more, as its time is noisier and costs nothing.
QUICK_SECONDS, QUICK_RUNS = 0.005, 6


def with_literals(sql: str, n: int) -> str:
    return sql.format(n=n, key=f"'{tracking(n)}'")


def from_csv(text: str) -> Rows:
    return [[value or None for value in row or [""]] for row in csv.reader(io.StringIO(text))]


def shell(server: Server, *flags: str) -> str:
    """Runs the server's own shell, with CSV as its output."""
    if isinstance(server, Ampdb):
        return command(server.binary, "sql", "--format=csv", f"--url={server.url}", *flags)
    return command(server.programs / "psql", "--no-psqlrc", "--quiet", "--csv", server.url, *flags)


class Timer:
    """One feature on one system."""

    def __init__(self, system: System, feature: Feature) -> None:
        self.system, self.feature = system, feature
        self.sql = self.spelt(feature.sql)
        self.is_prepared = False
        self.done: dict[int, tuple[float, Rows]] = {}

    def spelt(self, sql: Sql) -> str:
        return sql if isinstance(sql, str) else sql[not isinstance(self.system, Ampdb)]

    def run(self, sql: Sql | None, n: int) -> Rows:
        return [] if sql is None else self.system.query(with_literals(self.spelt(sql), n))

    def send(self, way: str, n: int) -> Rows:
        server, sql = self.system, with_literals(self.sql, n)
        if way == TEXT or not isinstance(server, Server):
            return server.query(sql)
        if way == COPY:
            return from_csv(server.copy_out(f"({sql})", "csv").decode())
        if way == COMMAND:
            return from_csv(shell(server, "--command", sql))[1:]
        values = [str(value) for name, value in (("{n}", n), ("{key}", tracking(n))) if name in self.sql]
        return text_rows(server.connection.pgconn.exec_prepared(b"feature", [v.encode() for v in values]))

    def once(self, way: str, n: int) -> tuple[float, Rows]:
        feature, system = self.feature, self.system
        # DuckDB has one way in, so what leaves no trace need not be run again.
        if not isinstance(system, Server) and n in self.done and (feature.after or not feature.check):
            return self.done[n]
        self.run(feature.before, n)
        try:
            if way == PREPARED and isinstance(system, Server) and not self.is_prepared:
                system.query("DEALLOCATE ALL")
                sql = self.sql.format(n="CAST($1 AS INTEGER)", key="$1")
                text_rows(system.connection.pgconn.prepare(b"feature", sql.encode()))
                self.is_prepared = True
            started = time.perf_counter()
            found = self.send(way, n)
            seconds = time.perf_counter() - started
            self.done[n] = (
                seconds,
                found if self.sql.startswith(("SELECT", "WITH")) else self.run(feature.check, n),
            )
        finally:
            self.run(feature.after, n)
        return self.done[n]


def measure(timers: list[Timer], way: str, runs: int) -> Figures:
    times: dict[str, list[float]] = {timer.system.name: [] for timer in timers}
    for run in range(runs + QUICK_RUNS):
        # The systems take turns, so that a failure leaves their tables alike.
        seconds, found = zip(*(timer.once(way, run % 9 + 1) for timer in timers), strict=True)
        answers.check("ampdb", timers[0].sql, found[0], found[-1], TOLERANCE)
        for each, taken in zip(times.values(), seconds, strict=True):
            each.append(taken)
        if run + 1 >= runs and seconds[0] > QUICK_SECONDS:
            break
    return {name: statistics.median(each) for name, each in times.items()}


def timings(feature: Feature, size: Size) -> Iterator[tuple[str, Figures]]:
    timers = [Timer(system, feature) for system in size.systems(by_key=feature.by_key)]
    sql, timed = timers[0].sql, partial(measure, timers, runs=size.lab.options.runs)
    is_query = sql.startswith(("SELECT", "WITH"))
    if is_query and size.is_small:
        # With a literal of its own, so that no timed text has been planned before.
        for timer in timers:
            timer.once(TEXT, 10)
    for way in WAYS:
        if way == COMMAND and "VOLATILE" in str(feature.before):
            # Another session cannot see the table.
            continue
        if is_query or way in (TEXT, COMMAND) or (way == PREPARED and "{" in sql):
            yield way, timed(way)
