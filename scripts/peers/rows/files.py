"""`ampdb load` and `ampdb export`, on lineitem."""

from functools import partial

from .. import answers
from ..lab import Lab
from ..results import Result, row
from ..systems.base import timed
from ..systems.servers import command
from .tpch import TOLERANCE, Tpch


def load(ending: str, lab: Lab) -> Result:
    tpch, ampdb = Tpch(lab), lab.ampdb
    path = tpch.file("lineitem").with_suffix(f".{ending}")
    if not path.exists():
        duckdb = lab.system("DuckDB")
        tpch.ensure(duckdb, "lineitem")
        duckdb.query(f"COPY lineitem TO '{path}.part' (FORMAT parquet)")
        path.with_suffix(".parquet.part").rename(path)
    own = partial(command, ampdb.binary, "load", f"--url={ampdb.url}", "lineitem", path)
    seconds = {ampdb.name: tpch.load_seconds(ampdb, own)}
    for peer in lab.beside("DuckDB", "ClickHouse")[1:]:
        load_file = partial(peer.load_file, "lineitem", path)
        seconds[peer.name] = lab.shared((peer, path), partial(tpch.load_seconds, peer, load_file))
    work = f"`ampdb load` of lineitem.{ending} at {tpch.scale}, key enforced in ampdb only"
    return Result(work, "s", seconds, 2)


def export(ending: str, lab: Lab) -> Result:
    tpch, ampdb, seconds = Tpch(lab), lab.ampdb, {}
    path = lab.directory / f"exported.{ending}"
    for system in lab.beside("DuckDB"):
        tpch.ensure(system, "lineitem")

        def once(name: str = system.name) -> float:
            path.unlink(missing_ok=True)
            if name == ampdb.name:
                return timed(lambda: command(ampdb.binary, "export", f"--url={ampdb.url}", "lineitem", path))
            # ampdb's file is on the disk when it appears, so DuckDB's must be.
            return timed(
                lambda: (lab.system(name).query(f"COPY lineitem TO '{path}'"), command("sync", path))
            )

        seconds[system.name] = lab.median(once)
        if system is ampdb:
            sql = tpch.queries[0]
            found = lab.system("DuckDB").query(sql.replace("from lineitem", f"from '{path}'"))
            answers.check("the export", sql, found, tpch.right(sql), TOLERANCE)
    path.unlink()
    return Result(f"`ampdb export` of lineitem.{ending} at {tpch.scale}", "s", seconds, 1)


for kind in ("csv", "parquet"):
    row(f"file-load-{kind}")(partial(load, kind))
    row(f"file-export-{kind}")(partial(export, kind))
