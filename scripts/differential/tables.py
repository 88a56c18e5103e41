"""Random tables, with few distinct values so that joins and groups have something to find."""

from dataclasses import dataclass
from random import Random

TYPES = {
    "int": ["SMALLINT", "INTEGER", "INTEGER", "BIGINT"],
    "decimal": ["DECIMAL(9,2)", "DECIMAL(12,1)", "DECIMAL(20,3)"],
    "float": ["DOUBLE PRECISION"],
    "text": ["VARCHAR(12)", "TEXT"],
    "date": ["DATE"],
    "bool": ["BOOLEAN"],
}
KINDS = ["int", "int", "int", "decimal", "float", "text", "text", "date", "bool"]
WORDS = ["", "a", "A", "ab", "ab ", "abc", "b", "ba", "b%", "c_d", "é", "zebra", "Zebra"]


@dataclass(frozen=True)
class Column:
    name: str
    kind: str


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Column]
    definition: str
    primary_index: str
    rows: list[str]


def literal(random: Random, kind: str, spread: int = 6) -> str:
    """Floats are multiples of a quarter, so that their sums are exact in any order."""
    number = random.randint(-spread // 3, spread)
    return {
        "int": f"({number})",
        "decimal": f"({number / 2:.1f})",
        "float": f"CAST({number / 4} AS DOUBLE PRECISION)",
        "text": f"'{random.choice(WORDS)}{abs(number) // 13 or ''}'",
        "date": f"DATE '{2023 + number % 2}-{number % 12 + 1:02}-{number % 28 + 1:02}'",
        "bool": random.choice(["TRUE", "FALSE"]),
    }[kind]


def table(random: Random, name: str, most_rows: int) -> Table:
    kinds = ["int", *random.choices(KINDS, k=random.randint(2, 5))]
    columns = [Column(f"{name}_{number}", kind) for number, kind in enumerate(kinds)]
    null_shares = [random.choice([0, 0, 0.1, 0.4]) for _ in columns]
    definition = ", ".join(
        f"{column.name} {random.choice(TYPES[column.kind])}{'' if nulls else ' NOT NULL'}"
        for column, nulls in zip(columns, null_shares, strict=True)
    )
    key = ", ".join(column.name for column in random.sample(columns, random.choice([1, 1, 2])))
    primary_index = random.choice([f"PRIMARY INDEX ({key})", f"PRIMARY INDEX ({name}_0)", "NO PRIMARY INDEX"])
    spread = min(max(6, most_rows // 5), 20_000)
    rows = [
        ", ".join(
            "NULL" if random.random() < nulls else literal(random, column.kind, spread)
            for column, nulls in zip(columns, null_shares, strict=True)
        )
        for _ in range(random.choice([0, 1, 5, *[most_rows // 2, most_rows] * 10]))
    ]
    return Table(name, columns, definition, primary_index, rows)
