"""The generated tables."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

KINDS = ["view", "click", "search", "cart", "purchase", "refund", "login", "logout"]
SQL_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float32(): "REAL",
    pa.float64(): "DOUBLE PRECISION",
    pa.string(): "VARCHAR(2000)",
    pa.date32(): "DATE",
    pa.timestamp("us"): "TIMESTAMP",
}


@dataclass(frozen=True)
class Table:
    name: str
    data: pa.Table
    key: tuple[str, ...] = ("id",)

    def __len__(self) -> int:
        return len(self.data)

    def named(self, name: str) -> "Table":
        return replace(self, name=name)

    def batches(self, rows: int) -> list[pa.Table]:
        return [self.data.slice(start, rows) for start in range(0, len(self), rows)]

    def columns(self) -> str:
        return ", ".join(f"{field.name} {sql_type(field.type)}" for field in self.data.schema)

    def totals(self) -> str:
        """A query whose answer shows whether the rows arrived whole."""
        parts = ["COUNT(*)"]
        for field in list(self.data.schema)[:8]:
            if pa.types.is_integer(field.type) or pa.types.is_decimal(field.type):
                parts.append(f"SUM({field.name})")
            else:
                parts += [f"COUNT({field.name})"] + [f"MAX({field.name})"] * (field.type != pa.bool_())
        return f"SELECT {', '.join(parts)} FROM {self.name}"


def sql_type(arrow: pa.DataType) -> str:
    return f"DECIMAL({arrow.precision},{arrow.scale})" if pa.types.is_decimal(arrow) else SQL_TYPES[arrow]


def decimals(cents: NDArray[np.int64]) -> pa.Array:
    words = np.stack([cents, cents >> 63], axis=1)
    return pa.Array.from_buffers(pa.decimal128(12, 2), len(cents), [None, pa.py_buffer(words)])


def choices(random: np.random.Generator, words: list[str], rows: int) -> pa.Array:
    return pa.array(words).take(random.integers(0, len(words), rows, dtype=np.int32))


def letters(random: np.random.Generator, length: int, rows: int) -> pa.Array:
    data = random.integers(ord("a"), ord("z") + 1, rows * length, dtype=np.uint8)
    offsets = np.arange(rows + 1, dtype=np.int64) * length
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), rows, buffers).cast(pa.string())


def events(rows: int) -> Table:
    random = np.random.default_rng(1)
    microseconds = 1_704_067_200_000_000 + np.arange(rows) * 1000
    columns = {
        "id": random.permutation(rows),
        "account": random.integers(0, 100_000, rows, dtype=np.int32),
        "ts": pa.array(microseconds, pa.timestamp("us")),
        "amount": decimals(random.integers(0, 1_000_000, rows)),
        "kind": choices(random, KINDS, rows),
    }
    return Table("events", pa.table(columns))


def text_key(rows: int) -> Table:
    data = events(rows).data
    return Table("text_key", data.set_column(0, "id", letters(np.random.default_rng(2), 20, rows)))


def composite_key(rows: int) -> Table:
    data = events(rows).data
    tenant, order = np.divmod(data["id"].to_numpy(), 1000)[::-1]
    data = data.set_column(0, "id", [order]).add_column(0, "tenant", [tenant.astype(np.int32)])
    return Table("composite_key", data, ("tenant", "id"))


def ascending(rows: int) -> Table:
    return Table("ascending", events(rows).data.set_column(0, "id", [np.arange(rows)]))


def floats(rows: int) -> Table:
    random = np.random.default_rng(3)
    columns = {f"f{n}": pa.array(random.normal(size=rows), mask=random.random(rows) < 0.2) for n in range(5)}
    return Table("floats", pa.table({"id": random.permutation(rows), **columns}))


def integers(rows: int, width: int) -> Table:
    random = np.random.default_rng(4)
    columns = {f"c{n}": random.integers(0, 10 ** (1 + n % 9), rows, dtype=np.int32) for n in range(1, width)}
    return Table(f"columns_{width}", pa.table({"id": random.permutation(rows), **columns}))


def long_rows(rows: int) -> Table:
    random = np.random.default_rng(5)
    return Table("long_rows", pa.table({"id": random.permutation(rows), "body": letters(random, 1000, rows)}))
