"""psycopg 3: values, pipelines, COPY, savepoints, cursors and cancel requests."""

import datetime as dt
import os
import threading
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import psycopg
import pytest

URL = os.environ["AMPDB_URL"]
Connection = psycopg.Connection[tuple[Any, ...]]
ROW = (
    1,
    True,
    -2.5,
    Decimal("-12345.6700"),
    "naïve",
    b"\x00\xff",
    dt.date(1999, 12, 31),
    dt.time(23, 59, 59, 1),
    dt.datetime.fromisoformat("2024-02-29 12:00:00"),
    dt.datetime.fromisoformat("2024-02-29 12:00:00+05:30"),
)


@pytest.fixture
def connection() -> Iterator[Connection]:
    with psycopg.connect(URL, autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE things (id INTEGER PRIMARY KEY, a BOOLEAN, b FLOAT,"
            " c DECIMAL(12,4), d VARCHAR(9), e BYTEA, f DATE, g TIME, h TIMESTAMP,"
            " i TIMESTAMP WITH TIME ZONE)"
        )
        yield connection
        connection.execute("DROP TABLE things")


def fill(connection: Connection, rows: int) -> None:
    insert = "INSERT INTO things (id, c) VALUES (%s, %s)"
    connection.cursor().executemany(insert, [(n, Decimal(n) / 8) for n in range(rows)])


def ids(connection: Connection) -> list[int]:
    return [row[0] for row in connection.execute("SELECT id FROM things ORDER BY id")]


@pytest.mark.parametrize("placeholder", ["%s", "%t", "%b"])
def test_values(connection: Connection, placeholder: str) -> None:
    placeholders = ", ".join([placeholder] * len(ROW))
    connection.execute(f"INSERT INTO things VALUES ({placeholders})", ROW)
    for binary in (False, True):
        found = connection.execute("SELECT * FROM things", binary=binary).fetchall()
        assert found == [ROW]


def test_a_pipeline_is_one_transaction(connection: Connection) -> None:
    insert = "INSERT INTO things (id) VALUES (%s)"
    with pytest.raises(psycopg.errors.UniqueViolation):
        connection.cursor().executemany(insert, [(1,), (2,), (1,)])
    assert ids(connection) == []
    fill(connection, 1000)
    total = connection.execute("SELECT SUM(c) FROM things").fetchone()
    assert total == (Decimal("62437.5"),)


def test_copy(connection: Connection) -> None:
    cursor = connection.cursor()
    with cursor.copy("COPY things FROM STDIN") as copy:
        copy.write_row(ROW)
    columns = connection.execute("SELECT * FROM things").description or []
    for options in ("", "(FORMAT binary)"):
        with cursor.copy(f"COPY things TO STDOUT {options}") as copy:
            copy.set_types([column.type_code for column in columns])
            assert list(copy.rows()) == [ROW]


def test_savepoints(connection: Connection) -> None:
    with connection.transaction():
        fill(connection, 2)
        with pytest.raises(psycopg.errors.UniqueViolation), connection.transaction():
            connection.execute("INSERT INTO things (id) VALUES (7)")
            connection.execute("INSERT INTO things (id) VALUES (1)")
    assert ids(connection) == [0, 1]


def test_a_named_cursor(connection: Connection) -> None:
    fill(connection, 250)
    with connection.transaction(), connection.cursor("reader") as cursor:
        cursor.execute("SELECT id FROM things WHERE id >= %s ORDER BY id", (10,))
        assert cursor.fetchmany(2) == [(10,), (11,)]
        cursor.scroll(3)
        assert [row[0] for row in cursor] == list(range(15, 250))


def test_prepared_statements_are_deallocated(connection: Connection) -> None:
    connection.prepared_max = 2
    for number in range(5):
        query = f"SELECT {number} + %s"
        assert connection.execute(query, (1,), prepare=True).fetchone() == (number + 1,)


def test_cancel(connection: Connection) -> None:
    fill(connection, 1)
    done = threading.Event()
    with psycopg.connect(URL) as waiter, connection.transaction():
        connection.execute("DELETE FROM things")

        def keep_cancelling() -> None:
            while not done.wait(0.05):
                waiter.cancel_safe()

        canceller = threading.Thread(target=keep_cancelling)
        canceller.start()
        with pytest.raises(psycopg.errors.QueryCanceled):
            waiter.execute("DELETE FROM things")
        done.set()
        canceller.join()
        waiter.rollback()


@pytest.mark.parametrize("placeholder", ["%s", "%t", "%b"])
def test_a_list_as_a_parameter(connection: Connection, placeholder: str) -> None:
    fill(connection, 5)
    connection.execute(f"DELETE FROM things WHERE id = ANY({placeholder})", [[0, 3, 70000]])
    assert ids(connection) == [1, 2, 4]
