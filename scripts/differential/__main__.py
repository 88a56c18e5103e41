"""Runs seeded random queries in ampdb and DuckDB, and prints each one whose answers differ."""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import psycopg

from .queries import Writer
from .tables import table

QUERIES_PER_SCHEMA = 100
# Errors that are no difference, by their SQLSTATE.
REFUSALS = {"22003": "overflowed a narrower type", "54000": "refused at a stated limit"}
# These make DuckDB divide integers and sort NULLs as the standard mode does.
SETTINGS = (
    "SET integer_division = true; SET default_null_order = 'NULLS_LAST_ON_ASC_FIRST_ON_DESC'; SET threads = 1"
)

Rows = list[tuple[str, ...]]


@contextmanager
def daemon(binary: Path, flags: list[str]) -> Iterator[psycopg.Connection]:
    password = secrets.token_hex(8)
    with tempfile.TemporaryDirectory(dir=binary.parent) as data:
        command = [str(binary), "serve", "--data", data, "--listen", "127.0.0.1:0", *flags]
        environment = {**os.environ, "AMPDB_PASSWORD": password, "AMPDB_LOG": "warn"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                address = process.stdout.readline().split()[-1]
                with psycopg.connect(
                    f"postgres://dbc:{password}@{address}/dbc", autocommit=True
                ) as connection:
                    yield connection
            finally:
                process.terminate()


def plain(rows: Sequence[Sequence[object]], ordered: bool) -> Rows:
    """Numbers are compared by value, whatever their types."""

    def text(value: object) -> str:
        is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
        return f"{Decimal(str(value)).normalize() + 0:f}" if is_number else repr(value)

    found = [tuple(map(text, row)) for row in rows]
    return found if ordered else sorted(found)


def compare(
    ours: psycopg.Connection, theirs: duckdb.DuckDBPyConnection, sql: str, ordered: bool
) -> tuple[str, str]:
    """The outcome, and what to print if it is a difference."""
    try:
        expected = plain(theirs.execute(sql).fetchall(), ordered)
    except duckdb.Error:
        return "refused by DuckDB", ""
    try:
        found = plain(ours.execute(sql.encode()).fetchall(), ordered)
    except psycopg.Error as error:
        if ours.closed:
            raise
        refusal = REFUSALS.get(error.sqlstate or "")
        return (refusal, "") if refusal else ("different", str(error))
    if found == expected:
        return "same", ""
    # DuckDB has faults of its own, which its unoptimized plan does not share.
    theirs.execute("PRAGMA disable_optimizer")
    try:
        if plain(theirs.execute(sql).fetchall(), ordered) == found:
            return "same once DuckDB's optimizer is off", ""
    except duckdb.Error as error:
        print(f"DuckDB fails without its optimizer: {error}")
    finally:
        theirs.execute("PRAGMA enable_optimizer")
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    return "different", f"only ampdb: {list(extra.items())[:5]}\nonly DuckDB: {list(missing.items())[:5]}"


def run_schema(ours: psycopg.Connection, seed: int, rows: int, outcomes: Counter[str]) -> None:
    random = Random(seed)
    tables = [table(random, name, rows) for name in "abcd"]
    with duckdb.connect() as theirs:
        theirs.execute(SETTINGS)
        for each in tables:
            ours.execute(f"DROP TABLE IF EXISTS {each.name}".encode())
            ours.execute(f"CREATE TABLE {each.name} ({each.definition}) {each.primary_index}".encode())
            theirs.execute(f"CREATE TABLE {each.name} ({each.definition})")
            for start in range(0, len(each.rows), 1000):
                insert = f"INSERT INTO {each.name} VALUES ({'), ('.join(each.rows[start : start + 1000])})"
                ours.execute(insert.encode())
                theirs.execute(insert)
        for _ in range(QUERIES_PER_SCHEMA):
            sql, ordered = Writer(random, tables).statement()
            outcome, details = compare(ours, theirs, sql, ordered)
            outcomes[outcome] += 1
            if details:
                print(f"seed {seed}: {sql}\n{details}\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.differential", description=__doc__)
    parser.add_argument("--ampdb", type=Path, default=Path("target/release/ampdb"))
    parser.add_argument("--queries", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1, help="of the first schema; each next one adds 1")
    parser.add_argument("--rows", type=int, default=30, help="the most rows in a table")
    parser.add_argument("--amps", default="3")
    options = parser.parse_args()
    outcomes: Counter[str] = Counter()
    with daemon(options.ampdb, ["--amps", options.amps]) as ours:
        for number in range(-(-options.queries // QUERIES_PER_SCHEMA)):
            run_schema(ours, options.seed + number, options.rows, outcomes)
    for outcome, times in outcomes.most_common():
        print(f"{times:6} {outcome}")
    return int("different" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
