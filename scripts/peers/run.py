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
from .features import rows as feature_rows
from .lab import Lab
from .options import Options
from .results import Sheet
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


def chosen(options: Options, sheet: Sheet) -> list[str]:
    for pattern in options.rows:
        if not any(fnmatch(name, pattern) for name in sheet.rows):
            sys.exit(f"no row is named {pattern}; --list prints the names")
    done = sheet.measured() if options.resume else set()
    return [name for name in sheet.rows if name not in done and any(fnmatch(name, p) for p in options.rows)]


def main(options: Options) -> int:
    rows.register()
    sheet = feature_rows.sheet() if options.features else results.targets()
    names = chosen(options, sheet)
    if options.show_rows:
        print("\n".join(names))
        return 0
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
        print(sheet.heading(), "Took")
        try:
            for name in names:
                started = time.monotonic()
                try:
                    with lab.time_limit():
                        cells = sheet.rows[name](lab)
                except Exception as error:  # noqa: BLE001 - one row's failure must not cost the others.
                    cells, failed = [f"{results.FAILED}: {type(error).__name__}: {str(error)[:300]}"], True
                    lab.recover()
                print(sheet.line(name, cells), f"{time.monotonic() - started:.0f} s", flush=True)
                if options.write:
                    sheet.write(name, cells, setting(lab))
        finally:
            lab.close()
    return int(failed)
