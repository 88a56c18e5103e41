"""Runs the chosen rows."""

import os
import platform
import re
import signal
import sys
import tempfile
import time
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

from . import results, rows
from .lab import Lab
from .options import ROOT, Options
from .results import HEADINGS, ROWS, Result
from .systems.servers import command


def setting(lab: Lab) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    postgres = command(lab.programs / "postgres", "--version").split()[2]
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()} "
        f"with {memory:.0f} GiB, beside DuckDB {version('duckdb')}, ClickHouse {version('chdb-core')} "
        f"and PostgreSQL {postgres}."
    )


def main(options: Options) -> int:
    rows.register()
    if options.show_rows:
        print("\n".join(ROWS))
        return 0
    for pattern in options.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            sys.exit(f"no row is named {pattern}; --list prints the names")
    if not options.ampdb.exists():
        sys.exit(f"{options.ampdb} is missing; run `cargo build --release`, or give --ampdb")
    # So that the servers are stopped and their files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = False
    with tempfile.TemporaryDirectory(
        prefix="ampdb-peers-", dir=options.directory, ignore_cleanup_errors=True
    ) as scratch:
        # PostgreSQL may run as another user.
        Path(scratch).chmod(0o711)
        lab = Lab(options, Path(scratch).resolve())
        print(results.line((*HEADINGS, "Took")))
        try:
            for name in (name for name in ROWS if any(fnmatch(name, pattern) for pattern in options.rows)):
                started = time.monotonic()
                try:
                    result = ROWS[name](lab)
                except Exception as error:  # noqa: BLE001 - one row's failure must not cost the others.
                    result, failed = Result("failed", "", note=repr(error)[:300], met=False), True
                    lab.close()
                    lab = Lab(options, Path(tempfile.mkdtemp(dir=scratch)).resolve())
                    lab.directory.chmod(0o711)
                print(results.line([*result.cells(name), f"{time.monotonic() - started:.0f} s"]), flush=True)
                if options.write:
                    results.write(ROOT / "docs/performance.md", {name: result}, setting(lab))
        finally:
            lab.close()
    return int(failed)
