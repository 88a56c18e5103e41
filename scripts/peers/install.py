"""Installs the peers into a cache directory, once."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

PACKAGES = ("duckdb==2.0.*", "chdb", "chdb-core==26.12.*", "numpy", "pyarrow", "psycopg[binary]")


def python(cache: Path) -> Path:
    """A Python that has DuckDB, ClickHouse and the clients."""
    directory = cache / "python"
    installed = directory / "installed"
    if not installed.exists() or installed.read_text() != str(PACKAGES):
        venv.create(directory, clear=True, with_pip=True)
        subprocess.run([directory / "bin/pip", "install", "--quiet", *PACKAGES], check=True)
        installed.write_text(str(PACKAGES))
    return directory / "bin/python"


def postgres(cache: Path) -> Path:
    """The directory that has PostgreSQL's programs."""
    directory = cache / "postgresql"
    if not (directory / "bin/postgres").exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            sys.exit("PostgreSQL comes from conda-forge: install micromamba, or give --postgres")
        create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        subprocess.run([conda, *create, "--prefix", str(directory), "postgresql=18"], check=True)
    return directory / "bin"
