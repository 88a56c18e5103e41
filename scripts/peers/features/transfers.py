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


def loading(size: Size, systems: list[System], load: Callable[[System], float]) -> Figures:
    """Times `load` into an empty table, whose key only the servers enforce."""
    table, figures = size.parcels.named("arriving"), {}

    def once(system: System) -> float:
        system.create(table, enforce=isinstance(system, Server))
        return load(system)

    for system in systems:
        figures[system.name] = size.lab.median(partial(once, system))
        size.lab.check_loaded(system, table)
        system.drop(table.name)
    return figures


def peer_loads(size: Size, peers: list[System], ending: str) -> Figures:
    def measure(peer: System, path: Path) -> float:
        return loading(size, [peer], lambda _: timed(partial(peer.load_file, "arriving", path)))[peer.name]

    paths = {peer: file(size, "csv" if isinstance(peer, Server) else ending) for peer in peers}
    return {
        peer.name: size.lab.shared((peer, path), partial(measure, peer, path)) for peer, path in paths.items()
    }


def peer_exports(size: Size, peers: list[System], ending: str) -> Figures:
    path = size.lab.directory / f"peer-{size.rows}.{ending}"

    def export(peer: System) -> None:
        if isinstance(peer, Server):
            peer.psql(f"\\copy parcels TO '{path}' (FORMAT csv)")
        else:
            peer.query(f"COPY parcels TO '{path}'")
            command("sync", path)

    def measure(peer: System) -> float:
        seconds = size.lab.median(partial(timed, partial(export, peer)))
        path.unlink()
        return seconds

    return {peer.name: size.lab.shared((peer, path), partial(measure, peer)) for peer in peers}


def servers_and_others(size: Size) -> tuple[list[System], list[System]]:
    systems = size.systems()
    return [s for s in systems if isinstance(s, Server)], [s for s in systems if not isinstance(s, Server)]


def file_ending(kind: str) -> str:
    """For a peer that has no COPY through a socket."""
    return "csv" if kind in ("csv", "text") else "parquet"


def nearest(server: Server, kind: str) -> str:
    return "binary" if kind == "arrow" and not isinstance(server, Ampdb) else kind


def copy_in(kind: str, size: Size) -> Timings:
    def load(server: System) -> float:
        assert isinstance(server, Server)
        path, options = size.lab.directory / "copied", f"FORMAT {nearest(server, kind)}"
        server.psql(f"\\copy parcels TO '{path}' ({options})")
        frames = [copy_messages(memoryview(path.read_bytes()))]
        path.unlink()
        return server.copy("arriving", frames, options, connections=1)

    servers, others = servers_and_others(size)
    yield COPY, loading(size, servers, load) | peer_loads(size, others, file_ending(kind))


def load_file(ending: str, flags: str, size: Size) -> Timings:
    def load(ampdb: System) -> float:
        assert isinstance(ampdb, Ampdb)
        if "--create" in flags:
            ampdb.drop("arriving")
        path = file(size, ending, repeats="--max-errors" in flags or "--on-conflict" in flags)
        words: list[str | Path] = [ampdb.binary, "load", f"--url={ampdb.url}", "arriving", path]
        # 3 says that rows were rejected.
        return timed(lambda: command(*words, *flags.split(), status=3 if "--max-errors" in flags else 0))

    ampdb, *peers = size.systems()
    yield COMMAND, loading(size, [ampdb], load) | peer_loads(size, peers, ending)


def drained(size: Size, sql: Callable[[Server], str], ending: str) -> Figures:
    (servers, others), figures = servers_and_others(size), {}
    for server in servers:
        assert isinstance(server, Server)
        wire = Wire(server.private_url)
        figures[server.name] = size.lab.median(partial(timed, partial(wire.drain, sql(server), size.rows)))
        wire.close()
    return figures | peer_exports(size, others, ending)


def copy_out(kind: str, size: Size) -> Timings:
    def sql(server: Server) -> str:
        return f"COPY parcels TO STDOUT (FORMAT {nearest(server, kind)})"

    yield COPY, drained(size, sql, file_ending(kind))


def exporting(size: Size, ending: str, export: Callable[[Ampdb, Path], object]) -> Figures:
    ampdb, *peers = size.systems()
    assert isinstance(ampdb, Ampdb)
    path, sql = size.lab.directory / f"leaving.{ending}", size.parcels.totals()
    figures = {ampdb.name: size.lab.median(partial(timed, partial(export, ampdb, path)))}
    with duckdb.connect() as connection:
        found = connection.execute(sql.replace("FROM parcels", f"FROM '{path}'")).fetchall()
    answers.check("the export", sql, found, size.lab.reference(size.parcels, sql), 0.5)
    path.unlink()
    return figures | peer_exports(size, peers, ending)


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
    **{f"load-{end}": partial(load_file, end, "") for end in ("csv", "csv.zst", "jsonl", "parquet")},
    "load-create": partial(load_file, "csv", "--create --primary-index=tracking,leg --unique"),
    "load-skip": partial(load_file, "csv", "--on-conflict=skip"),
    "load-error-table": partial(load_file, "csv", "--max-errors=1000000"),
    "select-all": select_all,
    **{f"copy-out-{kind}": partial(copy_out, kind) for kind in ("text", "csv", "binary", "arrow")},
    **{f"export-{end}": partial(export_file, end) for end in ("csv", "csv.zst", "jsonl", "parquet")},
}
