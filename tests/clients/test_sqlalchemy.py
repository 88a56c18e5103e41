"""SQLAlchemy's reflection, and pandas on top of it."""

import os

import pandas as pd
import sqlalchemy as sa

URL = os.environ["AMPDB_URL"].replace("postgres://", "postgresql+psycopg://")


def test_reflection() -> None:
    with sa.create_engine(URL).begin() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE lines (bill BIGINT NOT NULL, line SMALLINT NOT NULL,"
            " price DECIMAL(9,2) DEFAULT 1.5, note VARCHAR(20),"
            " PRIMARY KEY (line, bill), CONSTRAINT paid CHECK (price > 0))"
        )
        connection.exec_driver_sql("CREATE VIEW bills AS SELECT bill FROM lines")
        connection.exec_driver_sql("COMMENT ON TABLE lines IS 'What was sold'")
        inspector = sa.inspect(connection)
        assert "lines" in inspector.get_table_names()
        assert "bills" in inspector.get_view_names()
        assert [column["name"] for column in inspector.get_columns("bills")] == ["bill"]
        assert inspector.default_schema_name in inspector.get_schema_names()
        assert inspector.get_check_constraints("lines")[0]["name"] == "paid"
        assert not inspector.has_table("absent")

        table = sa.Table("lines", sa.MetaData(), autoload_with=connection)
        assert [(c.name, str(c.type), c.nullable) for c in table.columns] == [
            ("bill", "BIGINT", False),
            ("line", "SMALLINT", False),
            ("price", "NUMERIC(9, 2)", True),
            ("note", "VARCHAR(20)", True),
        ]
        assert [column.name for column in table.primary_key] == ["line", "bill"]
        assert table.comment == "What was sold"
        connection.execute(table.insert(), [{"bill": 1, "line": n} for n in range(4)])
        assert connection.scalar(sa.select(sa.func.sum(table.c.price))) == 6
        connection.exec_driver_sql("DROP VIEW bills")
        table.drop(connection)


def test_pandas() -> None:
    engine = sa.create_engine(URL)
    frame = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "score": [0.5, None, 2.25],
            "name": ["a", "b", None],
            "seen": pd.to_datetime(["2024-01-01", "2024-06-01", None]),
        }
    )
    for _ in range(2):
        frame.to_sql("scores", engine, if_exists="replace", index=False)
    found = pd.read_sql_table("scores", engine).sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(found, frame, check_dtype=False)
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE scores")
