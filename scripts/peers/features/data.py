"""A parcel service's tables: a composite text key, a skewed foreign key, NULLs and text of any length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..lab import Lab
from ..systems.base import System
from ..tables import Table, choices, decimals, letters

STATES = ["booked", "collected", "in transit", "at customs", "delivered", "returned"]
COUNTRIES = ["Österreich", "Brasil", "Canada", "Danmark", "España", "France", "Ghana", "日本"]
LEGS = 4


def tracking(number: int) -> str:
    return f"PK-{number:09}"


def parcels(rows: int) -> Table:
    random = np.random.default_rng(21)
    number, leg = np.divmod(random.permutation(rows), LEGS)
    digits = pc.utf8_lpad(pa.array(number).cast(pa.string()), 9, "0")
    days = random.integers(19_000, 20_000, rows, dtype=np.int32)
    microseconds = (days.astype(np.int64) * 86_400 + random.integers(0, 86_400, rows)) * 1_000_000
    words = letters(random, 8, rows), choices(random, ["left at the door", "call first, please", "x"], rows)
    columns = {
        "tracking": pc.binary_join_element_wise("PK", digits, "-"),
        "leg": leg.astype(np.int16),
        "customer": (random.random(rows) ** 4 * (rows // 10)).astype(np.int64),
        "depot": random.integers(0, 50, rows, dtype=np.int32),
        "weight": pa.array(random.lognormal(size=rows).round(3), mask=random.random(rows) < 0.1),
        "fee": decimals(random.integers(100, 50_000, rows)),
        "shipped": pa.array(days, pa.date32()),
        "scanned": pa.array(microseconds, pa.timestamp("us")),
        "fragile": random.random(rows) < 0.05,
        "state": choices(random, STATES, rows),
        "note": pc.if_else(random.random(rows) < 0.6, None, pc.binary_join_element_wise(*words, " ")),
    }
    return Table("parcels", pa.table(columns), ("tracking", "leg"))


def customers(rows: int) -> Table:
    random = np.random.default_rng(22)
    columns = {
        "id": random.permutation(rows),
        "name": letters(random, 14, rows),
        "country": choices(random, COUNTRIES, rows),
        "credit": decimals(random.integers(-50_000, 900_000, rows)),
    }
    return Table("customers", pa.table(columns))


@dataclass
class Size:
    """The tables at one size."""

    lab: Lab
    rows: int
    # At 100 rows a statement's fixed cost is what counts, so the peer has to pay for a socket too.
    is_small: bool

    @cached_property
    def parcels(self) -> Table:
        return parcels(self.rows)

    @cached_property
    def customers(self) -> Table:
        return customers(self.rows // 10)

    def systems(self, *, by_key: bool = False) -> list[System]:
        """ampdb and its peer, with the tables loaded."""
        systems = self.lab.beside("PostgreSQL" if self.is_small or by_key else "DuckDB")
        for system in systems:
            self.lab.ensure(system, self.parcels)
            self.lab.ensure(system, self.customers)
        return systems
