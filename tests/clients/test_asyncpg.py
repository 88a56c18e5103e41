"""asyncpg: binary values, batches, COPY, cursors and a pool."""

import asyncio
import datetime as dt
import os
from decimal import Decimal

import asyncpg
import pytest

ROWS = [(n, Decimal(n) / 4, dt.date(2020, 1, 1 + n % 28), f"n{n}") for n in range(600)]


async def exercise(connection: asyncpg.Connection) -> None:
    await connection.execute(
        "CREATE TABLE sales (id BIGINT PRIMARY KEY, amount DECIMAL(8,2), day DATE, note TEXT)"
    )
    await connection.executemany("INSERT INTO sales VALUES ($1,$2,$3,$4)", ROWS[:300])
    copied = await connection.copy_records_to_table("sales", records=ROWS[300:])
    assert copied == "COPY 300"
    row = await connection.fetchrow("SELECT * FROM sales WHERE id = $1", 7)
    assert tuple(row) == ROWS[7]
    listed = await connection.fetch(
        "SELECT id FROM sales WHERE amount = ANY($1) AND day = ANY($2) ORDER BY 1",
        [Decimal("0.25"), Decimal(7), Decimal("0.251")],
        [dt.date(2020, 1, 1), dt.date(2020, 1, 2)],
    )
    assert [row["id"] for row in listed] == [1, 28]
    with pytest.raises(asyncpg.UniqueViolationError):
        await connection.execute("INSERT INTO sales (id) VALUES ($1)", 7)
    async with connection.transaction():
        cursor = connection.cursor("SELECT * FROM sales ORDER BY id", prefetch=64)
        assert [tuple(row) async for row in cursor] == ROWS


async def use_pool() -> None:
    async with asyncpg.create_pool(os.environ["AMPDB_URL"], min_size=2) as pool:
        async with pool.acquire() as connection:
            await exercise(connection)
        assert await pool.fetchval("SELECT COUNT(*) FROM sales") == len(ROWS)
        await pool.execute("DROP TABLE sales")


def test_a_pooled_connection() -> None:
    asyncio.run(use_pool())
