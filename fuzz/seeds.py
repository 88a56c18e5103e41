"""Writes the fuzzers' first inputs into fuzz/corpus. The statements are those of our own tests."""

import re
import struct
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

HERE = Path(__file__).parent
TYPE_COUNT = 20
TEXTS = [b"t", b"-12.50", b"1e-3", b"\\x00ff", b"2024-02-29", b"23:59:59.5", b"2024-02-29 12:00:00.25+05:30"]
BINARIES = [b"\1", b"\0\7", b"\0\0\1\0", b"\0\0\0\1\0\0\0\0", struct.pack(">6H", 2, 0, 0, 2, 12, 5000)]


def sized(value: bytes) -> bytes:
    return struct.pack(">i", len(value)) + value


def protocol() -> Iterator[bytes]:
    yield from (b"\0\0\3\0\0user\0dbc\0\0", b"\0\4\xd2\x16\x2e\0\0\0\1\0\0\0\2", b"Qsel 1\0", b"DSa\0")
    yield from (b"Pa\0sel $1\0\0\1\0\0\0\x17", b"Ea\0\0\0\0\1")
    yield b"pn,,n=,r=a\0c=biws,r=an,p=" + b"A" * 43 + b"="
    for code, values in enumerate((TEXTS, BINARIES)):
        yield from (b"B\0\0" + struct.pack(">3H", 1, code, 1) + sized(value) + b"\0\0" for value in values)


def arrays() -> Iterator[pa.Array]:
    numbers, words = pa.array([1, None, 0]), pa.array(["a", None, "longer than twelve bytes"])
    yield from (
        numbers.cast(kind) for kind in ("bool", "int8", "uint64", "float16", "double", "timestamp[ns]")
    )
    yield from (numbers.cast("int32").cast(kind) for kind in ("date32", "time32[s]"))
    yield from (words.cast(kind) for kind in ("string", "large_binary", "string_view"))
    yield from (
        pa.array([Decimal("1.5")], kind(9, 2)) for kind in (pa.decimal32, pa.decimal128, pa.decimal256)
    )
    yield from (words.dictionary_encode(), pa.array([b"ab"], pa.binary(2)), pa.nulls(3))


def copy() -> Iterator[bytes]:
    for kind in range(TYPE_COUNT):
        for form in (0, 1, 4, 5):
            head = bytes([form, 0, kind, 40])
            yield from (head + (b'"a ""b""\\t",' + text + b"\r\n") * 3 for text in TEXTS)
        yield from (bytes([2, 0, kind, 20]) + (b"\0\2" + sized(b"a") + sized(v)) * 3 for v in BINARIES)
    for array in arrays():
        table, sink = pa.table({"c": array}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        yield b"\3\0\0\0" + sink.getvalue().to_pybytes()


def page() -> Iterator[bytes]:
    yield from (bytes([kind, 31]) + b"\n".join([b"", *TEXTS, *BINARIES]) for kind in range(7))


def sql() -> Iterator[bytes]:
    for path in (HERE.parent / "tests").rglob("*"):
        if path.suffix in (".sql", ".slt"):
            statements = re.split(rb";\n|\n----\n|\n(?:statement|query) .*\n|\n\n", path.read_bytes())
            yield from (statement for statement in statements if re.match(rb"\s*[A-Za-z]{2,} ", statement))


for make in (protocol, copy, page, sql):
    directory = HERE / "corpus" / make.__name__
    directory.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(make()):
        (directory / f"seed-{number}").write_bytes(seed)
