"""Bulk loads. ampdb always enforces the key; peers do only where a row says so."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .. import answers, tables
from ..lab import Lab
from ..results import Result, row, show
from ..systems.base import BATCH_ROWS, share_out
from ..systems.embedded import DuckDb
from ..systems.servers import Ampdb, Server
from ..systems.wire import Wire, copy_messages, message
from ..tables import Table


@row("events-load")
def events_load(lab: Lab) -> Result:
    rates = {system.name: lab.load_rate(system, lab.events) for system in lab.beside("ClickHouse")}
    ampdb, table = lab.ampdb, lab.events.named("loading")
    ampdb.create(table, enforce=True)
    before = ampdb.device_bytes("write")
    ampdb.load(table)
    merging = ampdb.settle(table.name)
    written = (ampdb.device_bytes("write") - before) / ampdb.disk_bytes(table.name)
    ampdb.drop(table.name)
    note = f"{merging:.1f} s of merging is left at the end; {written:.1f} bytes written for each one stored"
    return Result(f"{show(len(table))} events, key enforced in ampdb only", "rows/s", rates, 4, note=note)


@row("events-load-duckdb")
def events_load_duckdb(lab: Lab) -> Result:
    rates = {system.name: lab.load_rate(system, lab.events) for system in lab.beside("DuckDB")}
    return Result(f"{show(len(lab.events))} events, key enforced in ampdb only", "rows/s", rates)


@row("events-load-keyed")
def events_load_keyed(lab: Lab) -> Result:
    table = tables.events(lab.scaled(5_000_000))
    systems = lab.beside("DuckDB", "PostgreSQL")
    rates = {system.name: lab.load_rate(system, table, enforce=True) for system in systems}
    return Result(f"{show(len(table))} events, key enforced in all", "rows/s", rates)


@row("events-disk")
def events_disk(lab: Lab) -> Result:
    sizes = {}
    for system in lab.beside("ClickHouse"):
        lab.ensure(system, lab.events)
        sizes[system.name] = float(system.disk_bytes("events"))
    if not lab.options.alone:
        duckdb = DuckDb(lab.directory / "events-keyed")
        duckdb.create(lab.events, enforce=True)
        duckdb.load(lab.events)
        sizes[duckdb.name] = duckdb.disk_bytes("events")
        duckdb.close()
        shutil.rmtree(duckdb.directory)
    work = f"{show(len(lab.events))} events on disk, against DuckDB with its key"
    return Result(work, "B", sizes, 1, sizes.get("DuckDB"))


def shape(work: str, make: Callable[[int], Table], rows: int, lab: Lab) -> Result:
    table = make(lab.scaled(rows))
    rates = {system.name: lab.load_rate(system, table) for system in lab.beside("ClickHouse")}
    lab.ampdb.create(table, enforce=True)
    before = lab.ampdb.device_bytes("write")
    seconds = lab.ampdb.load(table)
    share = (lab.ampdb.device_bytes("write") - before) / seconds / lab.device.write_rate
    lab.ampdb.drop(table.name)
    note = f"{share:.0%} of the device's write rate; 80% also meets the target"
    return Result(f"{show(len(table))} rows, {work}", "rows/s", rates, 3, note=note, met=share >= 0.8 or None)


row("load-text-key")(partial(shape, "a key of 20 letters", tables.text_key, 5_000_000))
row("load-composite-key")(partial(shape, "a key of two columns", tables.composite_key, 5_000_000))
row("load-floats")(partial(shape, "floats and NULLs", tables.floats, 5_000_000))
row("load-100-columns")(partial(shape, "100 columns", partial(tables.integers, width=100), 1_000_000))
row("load-long-rows")(partial(shape, "1 KB each", tables.long_rows, 600_000))
row("load-ascending")(partial(shape, "ascending keys", tables.ascending, 5_000_000))


def small_batches(batch_rows: int, rows: int, lab: Lab) -> Result:
    table = tables.events(lab.scaled(rows))
    systems = lab.beside("DuckDB", "ClickHouse", "PostgreSQL")
    rates = {system.name: lab.load_rate(system, table, batch_rows) for system in systems}
    work = f"{show(len(table))} events, {batch_rows:,} a commit, key enforced in ampdb only"
    return Result(work, "rows/s", rates, 3)


row("load-batches-1000")(partial(small_batches, 1000, 1_000_000))
row("load-batches-10000")(partial(small_batches, 10_000, 4_000_000))


def against_itself(work: str, rate: float, baseline: float, target: float) -> Result:
    return Result(work, "rows/s", {"ampdb": rate}, target, baseline, f"against {show(baseline, 'rows/s')}")


@row("load-one-connection")
def one_connection(lab: Lab) -> Result:
    one, two = (lab.load_rate(lab.ampdb, lab.events, connections=count) for count in (1, 2))
    return against_itself("events on one connection, against two", one, two, 0.8)


@row("load-two-amps")
def two_amps(lab: Lab) -> Result:
    rates = []
    for amps in ("2", "1"):
        ampdb = Ampdb(lab.options.ampdb, lab.directory / "amps", lab.programs, "--amps", amps)
        try:
            rates.append(lab.load_rate(ampdb, lab.events))
        finally:
            ampdb.close()
            shutil.rmtree(ampdb.directory)
    return against_itself("events on 2 AMPs, against 1, through the socket", rates[0], rates[1], 1.7)


@row("load-binary")
def binary(lab: Lab) -> Result:
    table, rates = tables.events(lab.scaled(4_000_000)).named("loading"), {}
    # Each half is exported by the last server, which is PostgreSQL when it takes part.
    source, path, frames = lab.servers()[-1], lab.directory / "binary", []
    source.create(table, enforce=False)
    source.load(table)
    for half in (0, 1):
        source.psql(f"\\copy (SELECT * FROM loading WHERE id % 2 = {half}) TO '{path}' (FORMAT binary)")
        frames.append(copy_messages(memoryview(path.read_bytes())))
    path.unlink()

    def once(server: Server) -> float:
        server.create(table, enforce=True)
        return len(table) / server.copy(table.name, frames, "FORMAT binary")

    for server in lab.servers():
        rates[server.name] = lab.median(partial(once, server))
        lab.check_loaded(server, table)
        server.drop(table.name)
    return Result(f"{show(len(table))} events by binary COPY, key enforced in both", "rows/s", rates, 8)


def conflicts(action: str, lab: Lab) -> Result:
    ampdb, table = lab.ampdb, tables.events(lab.scaled(10_000_000)).named("loading")
    present = Table(table.name, table.data.take(np.arange(0, len(table), 2)))
    frames = ampdb.frames(table)

    def once() -> float:
        ampdb.create(table, enforce=True)
        ampdb.load(present)
        ampdb.settle(table.name)
        return len(table) / ampdb.copy(table.name, frames, f"FORMAT arrow, ON_CONFLICT {action}")

    rate = lab.median(once)
    lab.check_loaded(ampdb, table)
    work = f"{show(len(table))} events with ON_CONFLICT {action}, half present, against a plain load"
    return against_itself(work, rate, lab.load_rate(ampdb, table), 0.5)


row("load-skip")(partial(conflicts, "skip"))
row("load-replace")(partial(conflicts, "replace"))


@row("load-skewed-set")
def skewed_set(lab: Lab) -> Result:
    ampdb, even = lab.ampdb, tables.events(lab.scaled(5_000_000)).named("loading")
    skewed = Table(even.name, even.data.set_column(0, "id", [np.zeros(len(even), np.int64)]))

    def once(table: Table) -> float:
        ampdb.drop(table.name)
        ampdb.query(f"CREATE SET TABLE {table.name} ({table.columns()}) PRIMARY INDEX (id)")
        rate = len(table) / ampdb.load(table)
        lab.check_loaded(ampdb, table)
        return rate

    rates = [lab.median(partial(once, table)) for table in (skewed, even)]
    ampdb.drop(even.name)
    work = f"{show(len(even))} rows of a SET table under one PI value, against an even spread"
    return against_itself(work, rates[0], rates[1], 1 / 3)


def reusable(data: memoryview, batch: pa.Table) -> tuple[bytearray, NDArray[np.int64]]:
    """A COPY's messages, and the keys inside them, which can be raised in place to make a new batch."""
    frame, keys = bytearray(copy_messages(data, len(data))), batch["id"].to_numpy()
    return frame, np.frombuffer(frame, np.int64, len(keys), frame.index(keys[:8].tobytes()))


def check_keys(ampdb: Ampdb, rows: int) -> None:
    sql = "SELECT COUNT(*), SUM(id) FROM loading"
    answers.check(ampdb.name, sql, ampdb.query(sql), [[rows, rows * (rows - 1) // 2]])


@row("load-long")
def long_load(lab: Lab) -> Result:
    """Sends the same batches ten times, so that there is never a pause."""
    ampdb, table = lab.ampdb, lab.events.named("loading")
    batches = [reusable(ampdb.encode(batch), batch) for batch in table.batches(BATCH_ROWS)]
    ampdb.create(table, enforce=True)
    wires, ends = [Wire(ampdb.private_url) for _ in range(2)], [time.perf_counter()]

    def send(wire: Wire, index: int) -> None:
        frame, keys = batches[index]
        wire.copy_in("COPY loading FROM STDIN (FORMAT arrow)", frame)
        keys += len(table)

    for _ in range(10):
        share_out(range(len(batches)), [partial(send, wire) for wire in wires])
        ends.append(time.perf_counter())
    for wire in wires:
        wire.close()
    merging, rows = ampdb.settle(table.name), 10 * len(table)
    check_keys(ampdb, rows)
    ampdb.drop(table.name)
    first, last = len(table) / (ends[1] - ends[0]), len(table) / (ends[10] - ends[9])
    note = f"against {show(first, 'rows/s')}; one run; {merging:.1f} s of merging is left at the end"
    work = f"the last tenth of {show(rows)} events, against the first"
    return Result(work, "rows/s", {"ampdb": last}, 0.7, first, note)


@row("load-small-memory")
def small_memory(lab: Lab) -> Result:
    """Sends the events five times in batches and five times in one COPY, and then kills the daemon."""
    table, rows = lab.events.named("loading"), 10 * len(lab.events)
    ampdb = Ampdb(lab.options.ampdb, lab.directory / "small", lab.programs, "--memory", "1G")
    try:
        batches = [reusable(ampdb.encode(batch), batch) for batch in table.batches(BATCH_ROWS)]
        ampdb.create(table, enforce=True)
        sql, started = "COPY loading FROM STDIN (FORMAT arrow)", time.perf_counter()
        wire = Wire(ampdb.private_url)
        for frame, keys in batches * 5:
            wire.copy_in(sql, frame)
            keys += len(table)
        # One stream has one schema and one end, so those are cut out of each batch's own.
        schema, end = table.data.schema.serialize().to_pybytes(), bytes(batches[0][0][-13:-5])
        wire.start_copy(sql)
        wire.socket.sendall(message(b"d", schema))
        for frame, keys in batches * 5:
            wire.socket.sendall(message(b"d", memoryview(frame)[5 + len(schema) : -13]))
            keys += len(table)
        wire.end_copy(copy_messages(end))
        rate = rows / (time.perf_counter() - started)
        wire.close()
        check_keys(ampdb, rows)
        status = Path(f"/proc/{ampdb.process.pid}/status").read_text().split()
        peak, started = int(status[status.index("VmHWM:") + 1]) * 1024, time.perf_counter()
        ampdb.restart("--memory", "1G")
        ampdb.query("SELECT * FROM loading WHERE id = 1")
        restart = time.perf_counter() - started
        check_keys(ampdb, rows)
    finally:
        ampdb.close()
        shutil.rmtree(ampdb.directory)
    work = f"peak memory for {show(rows)} events with `--memory 1G`, half in one COPY, against 1.2 GB"
    note = f"one run at {show(rate, 'rows/s')}; answers {show(restart, 's')} after a kill, of 5 s allowed"
    return Result(work, "B", {"ampdb": peak}, 1, 1.2e9, note, met=peak < 1.2e9 and restart < 5)
