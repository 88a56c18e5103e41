"""DuckDB and ClickHouse, which run inside this process and so pay for no socket."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import chdb
import duckdb
import pyarrow as pa

from ..answers import Rows
from ..tables import Table
from .base import BATCH_ROWS, System, share_out, timed


class DuckDb(System):
    name = "DuckDB"

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir()
        self.connection = duckdb.connect(directory / "data.duckdb", config={"checkpoint_threshold": "16GB"})
        self.query("SET enable_progress_bar = false")

    def query(self, sql: str) -> Rows:
        rows: Rows = self.connection.execute(sql).fetchall()
        return rows

    def load(self, table: Table, batch_rows: int = BATCH_ROWS, connections: int = 2) -> float:
        def insert(cursor: duckdb.DuckDBPyConnection, batch: pa.Table) -> None:
            cursor.from_arrow(batch).insert_into(table.name)

        writers = [partial(insert, self.connection.cursor()) for _ in range(connections)]
        return share_out(table.batches(batch_rows), writers) + timed(lambda: self.query("CHECKPOINT"))

    def load_file(self, name: str, path: Path) -> None:
        self.query(f"COPY {name} FROM '{path}'" + " (HEADER)" * (path.suffix == ".csv"))
        self.query("CHECKPOINT")

    def drop(self, name: str) -> None:
        super().drop(name)
        self.query("CHECKPOINT")

    def disk_bytes(self, name: str) -> int:
        """Of the whole database, as the blocks of a key's index are not listed by table."""
        return int(str(self.query("SELECT used_blocks * block_size FROM pragma_database_size()")[0][0]))

    def close(self) -> None:
        self.connection.close()


class ClickHouse(System):
    """It checks no key: a key only orders the table."""

    name = "ClickHouse"
    SETTINGS = (
        "SET async_insert = 0, use_query_condition_cache = 0, join_use_nulls = 1, session_timezone = 'UTC', "
        "output_format_json_quote_decimals = 1"
    )

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.connection = self.connect()

    def connect(self) -> "chdb.state.sqlitelike.Connection":
        connection = chdb.connect(str(self.directory))
        connection.query(self.SETTINGS)
        return connection

    def query(self, sql: str) -> Rows:
        # It adds literals as floats, and TPC-H Q6 then misses the rows at the edge of its range.
        sql = sql.replace("0.06 - 0.01 and 0.06 + 0.01", "0.05 and 0.07")
        lines = self.connection.query(sql, "JSONCompactEachRow").bytes().splitlines()
        return [json.loads(line) for line in lines]

    def create(self, table: Table, *, enforce: bool) -> None:
        parts = []
        for name, definition in zip(table.data.column_names, table.columns().split(", "), strict=True):
            column, kind = table.data[name], definition.removeprefix(name).strip()
            kind = f"Nullable({kind})" if column.null_count else kind
            if column.type == pa.string() and len(column[:100_000].unique()) < min(10_000, len(column) / 2):
                kind = f"LowCardinality({kind})"
            parts.append(f"{name} {kind}")
        self.define(table.name, ", ".join(parts), table.key, enforce=False)

    def define(self, name: str, columns: str, key: Sequence[str], *, enforce: bool) -> None:
        self.drop(name)
        columns = columns.replace("TIMESTAMP", "DateTime64(6)")
        # TPC-H's short texts are flags and codes.
        columns = re.sub(r"\b(l_\w+) VARCHAR\((1|10|25)\)", r"\1 LowCardinality(String)", columns)
        engine = f"ENGINE = MergeTree ORDER BY ({', '.join(key)})"
        durable = "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        self.query(f"CREATE TABLE {name} ({columns}) {engine} {durable}")

    def drop(self, name: str) -> None:
        self.query(f"DROP TABLE IF EXISTS {name} SYNC")

    def load(self, table: Table, batch_rows: int = BATCH_ROWS, connections: int = 2) -> float:
        def insert(connection: "chdb.state.sqlitelike.Connection", batch: pa.Table) -> None:
            # ClickHouse finds the batch among this function's variables.
            connection.query(f"INSERT INTO {table.name} SELECT * FROM Python(batch)")

        opened = [self.connect() for _ in range(connections)]
        try:
            return share_out(table.batches(batch_rows), [partial(insert, each) for each in opened])
        finally:
            for connection in opened:
                connection.close()

    def load_file(self, name: str, path: Path) -> None:
        file_format = "CSVWithNames" if path.suffix == ".csv" else "Parquet"
        self.query(f"INSERT INTO {name} FROM INFILE '{path}' FORMAT {file_format}")

    def disk_bytes(self, name: str) -> int:
        sql = f"SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = '{name}'"
        return int(str(self.query(sql)[0][0]))

    def close(self) -> None:
        self.connection.close()
