"""TLS, on a daemon of its own that listens on every address."""

import os
import secrets
import socket
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest

PASSWORD = secrets.token_hex(16)


@pytest.fixture
def port(tmp_path: Path) -> Iterator[int]:
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -out cert.pem -keyout key.pem"
    # The commands' own client takes neither an authority's certificate nor a bare common name.
    request += " -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    flags = "--data data --amps 2 --listen 0.0.0.0:0 --tls-cert cert.pem --tls-key key.pem --log warn"
    serve, environment = [os.environ["AMPDB"], "serve", *flags.split()], {"AMPDB_PASSWORD": PASSWORD}
    with subprocess.Popen(serve, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as daemon:
        try:
            assert daemon.stdout is not None
            yield int(daemon.stdout.readline().rpartition(b":")[2])
        finally:
            daemon.terminate()


def test_rows_go_both_ways_over_a_verified_connection(port: int, tmp_path: Path) -> None:
    url = f"postgres://dbc:{PASSWORD}@127.0.0.1:{port}/dbc"
    lines = b"".join(b"%d\n" % number for number in range(300_000))
    with psycopg.connect(url, sslmode="verify-full", sslrootcert=str(tmp_path / "cert.pem")) as connection:
        cursor = connection.execute("CREATE TABLE t (id INTEGER)")
        with cursor.copy("COPY t FROM STDIN") as copy:
            copy.write(lines)
        with cursor.copy("COPY t TO STDOUT (FORMAT arrow)") as copy:
            stream = b"".join(copy)
        with cursor.copy("COPY t FROM STDIN (FORMAT arrow)") as copy:
            copy.write(stream)
        found = cursor.execute("SELECT id, COUNT(*) FROM t GROUP BY id ORDER BY id").fetchall()
    assert found == [(number, 2) for number in range(300_000)]


def test_a_backup_ends_over_tls(port: int, tmp_path: Path) -> None:
    backup = [os.environ["AMPDB"], "backup", "--url", f"postgres://dbc@127.0.0.1:{port}/dbc", "copy"]
    environment = {"AMPDB_PASSWORD": PASSWORD, "SSL_CERT_FILE": "cert.pem"}
    subprocess.run(backup, cwd=tmp_path, env=environment, check=True, timeout=60)


def test_plain_text_is_refused(port: int) -> None:
    with pytest.raises(psycopg.OperationalError, match="only connections with TLS"):
        psycopg.connect(f"postgres://dbc:{PASSWORD}@127.0.0.1:{port}/dbc?sslmode=disable")
    with socket.create_connection(("127.0.0.1", port)) as early:
        early.sendall(struct.pack(">IHH", 8, 1234, 5679) + b"Q\0\0\0\5\0")
        assert b"unencrypted data follows" in early.recv(1000)
