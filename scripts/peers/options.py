"""The command line."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SYSTEMS = ("ampdb", "DuckDB", "ClickHouse", "PostgreSQL")


@dataclass(frozen=True)
class Options:
    rows: list[str]
    show_rows: bool
    features: bool
    scale: float
    runs: int
    seconds: int
    limit: int
    alone: bool
    write: bool
    resume: bool
    ampdb: Path
    python: Path | None
    postgres: Path | None
    cache: Path
    directory: Path


def parse() -> Options:
    # Root runs PostgreSQL as another user, who cannot enter root's home.
    usual = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
    cache = Path(os.environ.get("XDG_CACHE_HOME", usual)) / "ampdb-peers"
    parser = argparse.ArgumentParser(
        prog="python3 -m scripts.peers",
        description="Times ampdb beside DuckDB, ClickHouse and PostgreSQL, and checks the answers.",
    )
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], metavar="ROW", help="names or shell patterns (default: all)")
    add("--list", dest="show_rows", action="store_true", help="print the rows' names")
    add("--features", action="store_true", help="time every feature through each way in, not the targets")
    add("--scale", type=float, default=1.0, help="multiplies every table's size (default: 1)")
    add("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--seconds", type=int, default=3, help="length of each pgbench run (default: 3)")
    add("--limit", type=int, default=300, help="seconds after which a row fails (default: 300)")
    add("--alone", action="store_true", help="time only ampdb; its answers are still checked")
    add("--write", action="store_true", help="put the rows that were run into their page under docs/")
    add("--resume", action="store_true", help="leave out the rows that already have figures on that page")
    add("--ampdb", type=Path, default=ROOT / "target/release/ampdb", help="the binary to time")
    add("--python", type=Path, help="a Python that has duckdb, chdb, pyarrow, numpy and psycopg")
    add("--postgres", type=Path, help="the directory that has PostgreSQL's programs")
    add("--cache", type=Path, default=cache, help="where peers and TPC-H files are kept")
    add("--directory", type=Path, default=Path("/var/tmp"), help="a place on disk for the databases")
    options = Options(**vars(parser.parse_args()))
    if options.scale < 0.01 or options.runs < 1 or options.seconds < 1:
        parser.error("--scale must be at least 0.01, and --runs and --seconds at least 1")
    return options
