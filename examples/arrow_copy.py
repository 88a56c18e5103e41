"""Arrow in and out of ampdb, with psycopg 3 and pyarrow.

Usage: python arrow_copy.py postgres://dbc:PASSWORD@127.0.0.1:5425/dbc
"""

import sys

import psycopg
import pyarrow as pa

readings = pa.table({"sensor": [1, 2, 3], "celsius": [20.5, None, 19.0]})

with psycopg.connect(sys.argv[1]) as connection, connection.cursor() as cursor:
    cursor.execute(
        "CREATE TABLE readings (sensor INTEGER NOT NULL, celsius FLOAT) UNIQUE PRIMARY INDEX (sensor)"
    )

    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, readings.schema) as writer:
        writer.write_table(readings, max_chunksize=100_000)
    with cursor.copy("COPY readings FROM STDIN (FORMAT arrow)") as copy:
        copy.write(memoryview(stream.getvalue()).cast("B"))

    query = "SELECT * FROM readings ORDER BY sensor"
    with cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT arrow)") as copy:
        result = pa.ipc.open_stream(b"".join(copy)).read_all()

    cursor.execute("DROP TABLE readings")

print(result.to_pydict())
