"""Single-row statements, driven by unmodified pgbench with 16 clients."""

import json
import os
import re
from collections.abc import Callable
from functools import partial

from .. import answers, tables
from ..lab import Lab
from ..results import Result, row, show
from ..systems.servers import Server, command

CLIENTS = 16
PIPELINE = 32
INSERT = """\\set id random(1, 4000000000000000000)
\\set account random(0, 99999)
INSERT INTO single VALUES (:id, :account, '2024-01-01 00:00:00', 12.34, 'view');
"""
SELECT = "\\set id random(0, :rows - 1)\nSELECT account, amount, kind FROM looked_up WHERE id = :id;\n"
UPDATE = "\\set id random(0, :rows - 1)\nUPDATE single SET account = account + 1 WHERE id = :id;\n"
DELETE = f"\\set n :n + 1\n\\set id :n * {CLIENTS} + :client_id\nDELETE FROM single WHERE id = :id;\n"


def pgbench(lab: Lab, server: Server, script: str | None, *flags: str) -> tuple[float, int]:
    """Transactions a second, and their number. With no script it runs pgbench's own TPC-B."""
    words = ["--no-vacuum", f"--client={CLIENTS}", f"--jobs={len(os.sched_getaffinity(0))}", *flags]
    if not any(flag.startswith("--transactions") for flag in flags):
        words.append(f"--time={lab.options.seconds}")
    if script is not None:
        (lab.directory / "script.sql").write_text(script)
        words.append(f"--file={lab.directory}/script.sql")
    report = command(lab.programs / "pgbench", *words, server.url)
    rate, count = re.search(r"tps = ([\d.]+)", report), re.search(r"actually processed: (\d+)", report)
    assert rate is not None and count is not None, report
    return float(rate[1]), int(count[1])


def pipelined(script: str, depth: int) -> str:
    return script if depth == 1 else f"\\startpipeline\n{script * depth}\\endpipeline\n"


def expect(server: Server, sql: str, number: int) -> None:
    answers.check(server.name, sql, server.query(sql), [[number]])


def fill(server: Server, rows: int) -> None:
    table = tables.events(rows).named("single")
    server.create(table, enforce=True)
    server.load(table)
    server.settle(table.name)


def insert(protocol: str, depth: int, lab: Lab, server: Server) -> float:
    fill(server, 0)
    rate, count = pgbench(lab, server, pipelined(INSERT, depth), f"--protocol={protocol}")
    expect(server, "SELECT COUNT(*) FROM single", count * depth)
    return rate * depth


def select(protocol: str, depth: int, lab: Lab, server: Server) -> float:
    table = tables.events(lab.scaled(1_000_000)).named("looked_up")
    lab.ensure(server, table)
    # pgbench looks at no result, so one is checked here.
    sql = f"SELECT account, amount, kind FROM looked_up WHERE id = {len(table) // 2}"
    answers.check(server.name, sql, server.query(sql), lab.reference(table, sql))
    flags = f"--protocol={protocol}", f"--define=rows={len(table)}"
    return pgbench(lab, server, pipelined(SELECT, depth), *flags)[0] * depth


def update(lab: Lab, server: Server) -> float:
    rows, sql = lab.scaled(1_000_000), "SELECT SUM(account) FROM single"
    fill(server, rows)
    before = server.number(sql)
    rate, count = pgbench(lab, server, UPDATE, "--protocol=prepared", f"--define=rows={rows}")
    expect(server, sql, before + count)
    return rate


def delete(lab: Lab, server: Server) -> float:
    rows = lab.scaled(1_000_000)
    fill(server, rows)
    flags = "--protocol=prepared", "--define=n=0", f"--transactions={rows // 10 // CLIENTS}"
    rate, count = pgbench(lab, server, DELETE, *flags)
    expect(server, "SELECT COUNT(*) FROM single", rows - count)
    return rate


def small_aggregate(lab: Lab, server: Server) -> float:
    table, sql = tables.events(100).named("small"), "SELECT COUNT(*), SUM(amount) FROM small"
    lab.ensure(server, table)
    answers.check(server.name, sql, server.query(sql), lab.reference(table, sql))
    return pgbench(lab, server, sql + ";\n", "--protocol=prepared")[0]


def tpcb(lab: Lab, server: Server) -> float:
    branches = max(1, lab.scaled(10))
    layouts = [
        ("branches", "bid INTEGER, bbalance INTEGER, filler CHAR(88)", 1, "{0},0,"),
        ("tellers", "tid INTEGER, bid INTEGER, tbalance INTEGER, filler CHAR(84)", 10, "{0},{1},0,"),
        ("accounts", "aid INTEGER, bid INTEGER, abalance INTEGER, filler CHAR(84)", 100_000, '{0},{1},0,""'),
    ]
    for name, columns, each, line in layouts:
        server.define(f"pgbench_{name}", columns, columns.split()[:1], enforce=True)
        lines = (line.format(n + 1, n // each + 1) for n in range(branches * each))
        (lab.directory / "rows.csv").write_text("\n".join(["header", *lines, ""]))
        server.load_file(f"pgbench_{name}", lab.directory / "rows.csv")
        server.settle(f"pgbench_{name}")
    history = "tid INTEGER, bid INTEGER, aid INTEGER, delta INTEGER, mtime TIMESTAMP, filler CHAR(22)"
    server.define("pgbench_history", history, (), enforce=False)
    rate, count = pgbench(lab, server, None, "--protocol=prepared")
    expect(server, "SELECT COUNT(*) FROM pgbench_history", count)
    moved = server.number("SELECT SUM(delta) FROM pgbench_history")
    for name, *_ in layouts:
        expect(server, f"SELECT SUM({name[0]}balance) FROM pgbench_{name}", moved)
    return rate


def compare(work: str, once: Callable[[Lab, Server], float], target: float, lab: Lab) -> Result:
    rates = {server.name: lab.median(partial(once, lab, server)) for server in lab.servers()}
    return Result(work, "/s", rates, target)


for row_name, description, measure, least in [
    ("insert", "INSERT, prepared", partial(insert, "prepared", 1), 2),
    ("insert-pipelined", f"INSERT, {PIPELINE} a Sync", partial(insert, "prepared", PIPELINE), 4),
    ("insert-literals", "INSERT with literals", partial(insert, "simple", 1), 2),
    ("select", "SELECT by key, prepared", partial(select, "prepared", 1), 1.5),
    ("select-pipelined", f"SELECT by key, {PIPELINE} a Sync", partial(select, "prepared", PIPELINE), 4),
    ("select-literals", "SELECT by key with literals", partial(select, "simple", 1), 2),
    ("update", "UPDATE by key, prepared", partial(update), 2),
    ("delete", "DELETE by key, prepared", partial(delete), 2),
    ("aggregate", "an aggregate over 100 rows, prepared", partial(small_aggregate), 1),
    ("tpcb", "pgbench's TPC-B at scale 10, prepared", partial(tpcb), 2),
]:
    row(f"pgbench-{row_name}")(partial(compare, description, measure, least))


@row("insert-tail")
def insert_tail(lab: Lab) -> Result:
    rate, path = 2000, lab.directory / "ingest.json"

    def once(server: Server) -> float:
        flags = f"--rate={rate}", f"--duration={lab.options.seconds}", f"--json={path}"
        command(lab.options.ampdb, "bench", "ingest", f"--url={server.url}", *flags)
        inserts = json.loads(path.read_text())["workloads"][0]["measurement"]["operations"][0]
        return float(dict(inserts["latency"])[99.9])

    seconds = {server.name: lab.median(partial(once, server)) for server in lab.servers()}
    work = f"p99.9 of {show(rate)} INSERTs a second, beside a bulk load and a scan that run flat out"
    return Result(work, "s", seconds, 2)
