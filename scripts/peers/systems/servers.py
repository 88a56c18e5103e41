"""ampdb and PostgreSQL, each a process of its own on loopback."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.csv
from psycopg.pq.abc import PGresult

from ..answers import Rows
from ..tables import Table
from .base import BATCH_ROWS, System, share_out, wait_until_idle
from .wire import ServerError, Wire, copy_messages

PASSWORD = secrets.token_hex(16)
ENVIRONMENT = {**os.environ, "AMPDB_PASSWORD": PASSWORD, "PGPASSWORD": PASSWORD}

# ampdb starts its last merges within this long of a table's last write.
REST_SECONDS = 1.1


def command(*words: str | Path, user: int | None = None, status: int = 0) -> str:
    done = subprocess.run(words, env=ENVIRONMENT, user=user, text=True, capture_output=True, check=False)
    if done.returncode != status:
        raise ServerError(f"{Path(words[0]).name} failed: {done.stderr.strip()}")
    return done.stdout


def text_rows(result: PGresult) -> Rows:
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise ServerError(result.error_message.decode().strip())
    values = ([result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples))
    return [[None if value is None else value.decode() for value in row] for row in values]


class Server(System):
    copy_format: str
    # Where psql and pgbench are.
    programs: Path

    def connect(self, port: int | str) -> None:
        # The password is left out of this one, which goes on command lines.
        self.url = f"postgres://dbc@127.0.0.1:{port}/dbc?sslmode=disable"
        self.private_url = self.url.replace("@", f":{PASSWORD}@")
        self.connection = psycopg.connect(self.private_url, autocommit=True)

    @abstractmethod
    def encode(self, batch: pa.Table) -> memoryview: ...

    def query(self, sql: str) -> Rows:
        return text_rows(self.connection.pgconn.exec_(sql.encode()))

    def copy_out(self, source: str, kind: str) -> bytes:
        """A table, or a query in brackets, in one of COPY's formats."""
        with self.connection.cursor().copy(f"COPY {source} TO STDOUT (FORMAT {kind})".encode()) as copy:
            return b"".join(copy)

    def number(self, sql: str) -> int:
        return int(str(self.query(sql)[0][0] or 0))

    def load(self, table: Table, batch_rows: int = BATCH_ROWS, connections: int = 2) -> float:
        return self.copy(table.name, self.frames(table, batch_rows), connections=connections)

    def frames(self, table: Table, batch_rows: int = BATCH_ROWS) -> list[bytes]:
        return [copy_messages(self.encode(batch)) for batch in table.batches(batch_rows)]

    def copy(self, name: str, frames: Sequence[bytes], options: str = "", connections: int = 2) -> float:
        sql = f"COPY {name} FROM STDIN ({options or 'FORMAT ' + self.copy_format})"
        wires = [Wire(self.private_url) for _ in range(connections)]
        try:
            return share_out(frames, [partial(wire.copy_in, sql) for wire in wires])
        finally:
            for wire in wires:
                wire.close()

    def psql(self, line: str) -> None:
        command(self.programs / "psql", "--no-psqlrc", "--command", line, self.url)

    def load_file(self, name: str, path: Path) -> None:
        self.psql(f"\\copy {name} FROM '{path}' (FORMAT csv, HEADER true)")


class Ampdb(Server):
    name = "ampdb"
    copy_format = "arrow"

    def __init__(self, binary: Path, directory: Path, programs: Path, *flags: str) -> None:
        self.binary, self.directory, self.programs = binary, directory, programs
        self.start(*flags)

    def start(self, *flags: str) -> None:
        serve = [str(self.binary), "serve", "--listen", "127.0.0.1:0", "--data", str(self.directory), *flags]
        environment = {"AMPDB_LOG": "warn", **ENVIRONMENT}
        self.process = subprocess.Popen(serve, env=environment, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line.startswith("listening on "):
            raise ServerError("ampdb did not start")
        self.connect(line.strip().rpartition(":")[2])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        """kill -9."""
        self.kill()
        self.connection.close()

    def restart(self, *flags: str) -> None:
        self.close()
        self.start(*flags)

    def create(self, table: Table, *, enforce: bool) -> None:
        super().create(table, enforce=True)

    def encode(self, batch: pa.Table) -> memoryview:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_table(batch)
        return memoryview(sink.getvalue()).cast("B")

    def settle(self, name: str) -> float:
        return wait_until_idle(self.process.pid, REST_SECONDS)

    def disk_bytes(self, name: str) -> int:
        return self.number(f"SELECT SUM(CurrentPerm) FROM DBC.TableSizeV WHERE TableName = '{name}'")

    def device_bytes(self, direction: str) -> int:
        """What the process has read from the device, or written to it."""
        counters = Path(f"/proc/{self.process.pid}/io").read_text().split()
        return int(counters[counters.index(f"{direction}_bytes:") + 1])


class Postgres(Server):
    name = "PostgreSQL"
    copy_format = "csv"

    def __init__(self, directory: Path, programs: Path) -> None:
        self.directory, self.programs = directory / "data", programs
        # PostgreSQL refuses to run as root.
        self.user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        directory.mkdir(mode=0o700)
        (directory / "password").write_text(PASSWORD)
        if self.user is not None:
            shutil.chown(directory, self.user)
        login = ["--username=dbc", "--auth=scram-sha-256", f"--pwfile={directory}/password"]
        text = ["--encoding=UTF8", "--locale=C"]
        command(programs / "initdb", "--no-sync", *login, *text, self.directory, user=self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with (self.directory / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
            settings.write("shared_buffers = 6GB\nmax_wal_size = 16GB\njit = off\n")
        start = ["start", "--wait", f"--log={directory}/log", f"--pgdata={self.directory}"]
        command(programs / "pg_ctl", *start, user=self.user)
        command(programs / "createdb", "--host=127.0.0.1", f"--port={port}", "--username=dbc", "dbc")
        self.connect(port)

    def close(self) -> None:
        self.connection.close()
        os.kill(int((self.directory / "postmaster.pid").read_text().split()[0]), signal.SIGQUIT)

    def encode(self, batch: pa.Table) -> memoryview:
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, sink, pyarrow.csv.WriteOptions(include_header=False))
        return memoryview(sink.getvalue()).cast("B")

    def settle(self, name: str) -> float:
        self.query(f"VACUUM ANALYZE {name}")
        self.query("CHECKPOINT")
        return 0

    def disk_bytes(self, name: str) -> int:
        return self.number(f"SELECT pg_total_relation_size('{name}')")
