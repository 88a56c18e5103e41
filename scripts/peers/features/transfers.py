"""A whole table in and out, in each format. PostgreSQL and DuckDB use the nearest one that they have."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

from .. import answers
from ..lab import Figures
from ..systems.base import System, timed
from ..systems.servers import Ampdb, Server, command
from ..systems.wire import Wire, copy_messages
from .data import Size
from .ways import COMMAND, COPY, TEXT

Timings = Iterator[tuple[str, Figures]]
# Of the rows in a file that has duplicate keys.
REPEATED = 0.001


def file(size: Size, ending: str, *, repeats: bool = False) -> Path:
    """The parcels, as DuckDB writes them."""
    path = size.lab.directory / f"parcels-{size.rows}{'-repeats' * repeats}.{ending}"
    if not path.exists():
        order = np.arange(size.rows)
        if repeats:
            again = np.random.default_rng(1).integers(0, size.rows, int(size.rows * REPEATED) + 1)
            order = np.insert(order, (again + size.rows) // 2 + 1, again)
        with duckdb.connect() as connection:
            connection.register("parcels", size.parcels.data.take(order))
            connection.execute(f"COPY parcels TO '{path}'")
    return path


def loading(size: Size, load: Callable[[System], float]) -> Figures:
    """Times `load` into an empty table, whose key only the servers enforce."""
    table, figures = size.parcels.named("arriving"), {}

    def once(system: System) -> float:
        system.create(table, enforce=isinstance(system, Server))
        return load(system)

    for system in size.systems():
        figures[system.name] = size.lab.median(partial(once, system))
        size.lab.check_loaded(system, table)
        system.drop(table.name)
    return figures


def peer_load(size: Size, peer: System, ending: str) -> float:
    return timed(
        partial(peer.load_file, "arriving", file(size, "csv" if isinstance(peer, Server) else ending))
    )


def peer_export(size: Size, peer: System, ending: str) -> float:
    path = size.lab.directory / f"leaving.{ending}"
    if isinstance(peer, Server):
        return timed(lambda: peer.psql(f"\\copy parcels TO '{path}' (FORMAT csv)"))
    return timed(lambda: (peer.query(f"COPY parcels TO '{path}'"), command("sync", path)))


def nearest(server: Server, kind: str) -> str:
    return "binary" if kind == "arrow" and not isinstance(server, Ampdb) else kind


def copy_in(kind: str, size: Size) -> Timings:
    def load(system: System) -> float:
        if not isinstance(system, Server):
            return peer_load(size, system, "csv" if kind in ("csv", "text") else "parquet")
        data = system.copy_out("parcels", nearest(system, kind))
        return system.copy(
            "arriving", [copy_messages(data)], f"FORMAT {nearest(system, kind)}", connections=1
        )

    yield COPY, loading(size, load)


def load_file(ending: str, flags: str, size: Size) -> Timings:
    def load(system: System) -> float:
        if not isinstance(system, Ampdb):
            return peer_load(size, system, ending)
        if "--create" in flags:
            system.drop("arriving")
        path = file(size, ending, repeats="--max-errors" in flags or "--on-conflict" in flags)
        words: list[str | Path] = [
            system.binary,
            "load",
            f"--url={system.url}",
            "arriving",
            path,
            *flags.split(),
        ]
        # 3 says that rows were rejected.
        return timed(lambda: command(*words, status=3 if "--max-errors" in flags else 0))

    yield COMMAND, loading(size, load)


def drained(size: Size, sql: Callable[[Server], str], ending: str) -> Figures:
    figures = {}
    for system in size.systems():
        if isinstance(system, Server):
            wire = Wire(system.private_url)
            figures[system.name] = size.lab.median(
                partial(timed, partial(wire.drain, sql(system), size.rows))
            )
            wire.close()
        else:
            figures[system.name] = size.lab.median(partial(peer_export, size, system, ending))
    return figures


def copy_out(kind: str, size: Size) -> Timings:
    ending = "csv" if kind in ("csv", "text") else "parquet"
    yield (
        COPY,
        drained(size, lambda server: f"COPY parcels TO STDOUT (FORMAT {nearest(server, kind)})", ending),
    )


def exporting(size: Size, ending: str, export: Callable[[Ampdb, Path], object]) -> Figures:
    ampdb, *peers = size.systems()
    assert isinstance(ampdb, Ampdb)
    path, sql = size.lab.directory / f"leaving.{ending}", size.parcels.totals()
    figures = {ampdb.name: size.lab.median(partial(timed, partial(export, ampdb, path)))}
    with duckdb.connect() as connection:
        found = connection.execute(sql.replace("FROM parcels", f"FROM '{path}'")).fetchall()
    answers.check("the export", sql, found, size.lab.reference(size.parcels, sql), 0.5)
    figures |= {peer.name: size.lab.median(partial(peer_export, size, peer, ending)) for peer in peers}
    path.unlink()
    return figures


def export_file(ending: str, size: Size) -> Timings:
    def export(ampdb: Ampdb, path: Path) -> None:
        command(ampdb.binary, "export", f"--url={ampdb.url}", "parcels", path)

    yield COMMAND, exporting(size, ending, export)


def select_all(size: Size) -> Timings:
    def shell(ampdb: Ampdb, path: Path) -> None:
        line = 'exec "$0" sql --format=csv --url="$1" --command="SELECT * FROM parcels" > "$2"'
        command("sh", "-c", line, ampdb.binary, ampdb.url, path)

    yield TEXT, drained(size, lambda _: "SELECT * FROM parcels", "csv")
    yield COMMAND, exporting(size, "csv", shell)


TRANSFERS: dict[str, Callable[[Size], Timings]] = {
    **{f"copy-in-{kind}": partial(copy_in, kind) for kind in ("text", "csv", "binary", "arrow")},
    **{f"load-{end}": partial(load_file, end, "") for end in ("csv", "csv.gz", "jsonl", "parquet")},
    "load-create": partial(load_file, "csv", "--create --primary-index=tracking,leg --unique"),
    "load-skip": partial(load_file, "csv", "--on-conflict=skip"),
    "load-error-table": partial(load_file, "csv", "--max-errors=1000000"),
    "select-all": select_all,
    **{f"copy-out-{kind}": partial(copy_out, kind) for kind in ("text", "csv", "binary", "arrow")},
    **{f"export-{end}": partial(export_file, end) for end in ("csv", "csv.gz", "jsonl", "parquet")},
}
