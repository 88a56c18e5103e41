"""Scans of events, cold reads and exports."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from .. import answers, tables
from ..lab import Lab, Query
from ..results import Result, row, show
from ..systems.base import timed
from ..systems.wire import Wire
from ..tables import Table

# Less than any table that is read cold, at full scale.
SMALL_MEMORY = "128M"


def filtered_sum(name: str, literals: random.Random) -> str:
    return f"SELECT SUM(amount) FROM {name} WHERE account < {literals.randint(9900, 10100)}"


def by_kind(name: str) -> str:
    return f"SELECT kind, COUNT(*), SUM(amount) FROM {name} GROUP BY kind ORDER BY kind"


@row("events-sum")
def events_sum(lab: Lab) -> Result:
    seconds = lab.scan_seconds(lab.events, partial(filtered_sum, "events"))
    return Result(f"`SUM(amount) WHERE account < 10000` on {show(len(lab.events))} events", "s", seconds, 3)


@row("events-group")
def events_group(lab: Lab) -> Result:
    seconds = lab.scan_seconds(lab.events, by_kind("events"))
    return Result(f"`COUNT, SUM GROUP BY kind` on {show(len(lab.events))} events", "s", seconds, 3)


def both_scans(lab: Lab, table: Table, reference: Table) -> float:
    queries: list[Query] = [partial(filtered_sum, table.name), by_kind(table.name)]
    return sum(lab.query_seconds([lab.ampdb], q, partial(lab.reference, reference))["ampdb"] for q in queries)


def against_settled(lab: Lab, work: str, seconds: float) -> Result:
    lab.ensure(lab.ampdb, lab.events)
    settled = both_scans(lab, lab.events, lab.events)
    note = f"against {show(settled, 's')} once merging has stopped"
    return Result(work, "s", {"ampdb": seconds}, 1 / 1.5, settled, note)


@row("scan-after-load")
def after_load(lab: Lab) -> Result:
    ampdb, table = lab.ampdb, lab.events.named("fresh")
    queries = [filtered_sum(table.name, random.Random(1)), by_kind(table.name)]
    right = [lab.reference(table, sql) for sql in queries]

    def once() -> float:
        ampdb.create(table, enforce=True)
        ampdb.load(table)
        started = time.perf_counter()
        found = [ampdb.query(sql) for sql in queries]
        seconds = time.perf_counter() - started
        for answer in zip(queries, found, right, strict=True):
            answers.check(ampdb.name, *answer)
        return seconds

    seconds = lab.median(once)
    ampdb.drop(table.name)
    return against_settled(lab, "both events scans, the moment that the load ends", seconds)


@row("scan-after-changes")
def after_changes(lab: Lab) -> Result:
    ampdb, table = lab.ampdb, lab.events.named("changed")
    ampdb.create(table, enforce=True)
    ampdb.load(table)
    ampdb.settle(table.name)
    ampdb.query("DELETE FROM changed WHERE id % 20 = 0")
    ampdb.query("UPDATE changed SET account = account + 1 WHERE id % 20 = 1")
    ids = table.data["id"].to_numpy()
    accounts = table.data["account"].to_numpy() + (ids % 20 == 1)
    changed = Table(table.name, table.data.set_column(1, "account", [accounts]).filter(ids % 20 != 0))
    seconds = both_scans(lab, table, changed)
    ampdb.drop(table.name)
    return against_settled(lab, "both events scans, after 5% were deleted and 5% updated", seconds)


@contextmanager
def cold_table(lab: Lab) -> Iterator[Table]:
    """A table of 16 columns, in a daemon that has just started with little memory."""
    table = tables.integers(lab.scaled(20_000_000), 16)
    lab.ensure(lab.ampdb, table)
    lab.ampdb.restart("--memory", SMALL_MEMORY)
    yield table
    lab.ampdb.restart()


@row("cold-scan")
def cold_scan(lab: Lab) -> Result:
    ampdb = lab.ampdb
    with cold_table(lab) as table:
        sql = f"SELECT {', '.join(f'SUM({name})' for name in table.data.column_names)} FROM {table.name}"
        right = lab.reference(table, sql)

        def once() -> float:
            ampdb.restart("--memory", SMALL_MEMORY)
            before = ampdb.device_bytes("read")
            seconds = timed(lambda: answers.check(ampdb.name, sql, ampdb.query(sql), right))
            # Bytes that are read twice earn nothing.
            return min(ampdb.device_bytes("read") - before, ampdb.disk_bytes(table.name)) / seconds

        rate, size = lab.median(once), show(ampdb.disk_bytes(table.name), "B")
    note = f"against the device's {show(lab.device.read_rate, 'B/s')}"
    work = f"a cold scan of {size} with `--memory {SMALL_MEMORY}`"
    return Result(work, "B/s", {"ampdb": rate}, 0.85, lab.device.read_rate, note)


@row("cold-lookup")
def cold_lookup(lab: Lab) -> Result:
    times = []
    with cold_table(lab) as table:
        for index in random.Random(1).sample(range(len(table)), 101):
            right = list(table.data.slice(index, 1).to_pylist()[0].values())
            sql = f"SELECT * FROM {table.name} WHERE id = {right[0]}"
            started = time.perf_counter()
            found = lab.ampdb.query(sql)
            times.append(time.perf_counter() - started)
            answers.check(lab.ampdb.name, sql, found, [right])
    read = lab.device.small_read_seconds
    note = f"against {show(read, 's')} for one 64 KiB read"
    return Result("a cold lookup of 16 columns", "s", {"ampdb": statistics.median(times)}, 1 / 5, read, note)


def export(work: str, ampdb_sql: str, postgres_sql: str, target: float, lab: Lab) -> Result:
    table, rates = tables.events(lab.scaled(5_000_000)).named("exported"), {}
    for server, sql in zip(lab.servers(), (ampdb_sql, postgres_sql), strict=False):
        lab.ensure(server, table)
        wire = Wire(server.private_url)
        rates[server.name] = len(table) / lab.median(partial(timed, partial(wire.drain, sql, len(table))))
        wire.close()
    # The timed client only counts rows, so the values are checked here.
    with lab.ampdb.connection.cursor().copy("COPY exported TO STDOUT (FORMAT arrow)") as copy:
        received = Table(table.name, pa.ipc.open_stream(b"".join(copy)).read_all())
    sql = table.totals()
    answers.check("the export", sql, lab.reference(received, sql), lab.reference(table, sql))
    return Result(f"{show(len(table))} events out, {work}", "rows/s", rates, target)


ARROW, BINARY = (f"COPY exported TO STDOUT (FORMAT {name})" for name in ("arrow", "binary"))
row("export-arrow")(partial(export, "by Arrow COPY against binary COPY", ARROW, BINARY, 10))
row("export-rows")(partial(export, "as result rows", "SELECT * FROM exported", "SELECT * FROM exported", 2))
