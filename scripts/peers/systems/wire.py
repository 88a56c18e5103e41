"""Bulk transfers on a bare socket. libpq would copy each byte twice, on cores that the server needs."""

import os
import socket
import struct

import psycopg

READY = b"Z\0\0\0\x05I"
PIECE = 1 << 20


class ServerError(Exception):
    pass


def message(kind: bytes, body: bytes | memoryview) -> bytes:
    return kind + struct.pack(">I", len(body) + 4) + body


def copy_messages(data: bytes | memoryview, piece: int = PIECE) -> bytes:
    """A whole COPY's data, framed and ended."""
    pieces = (message(b"d", data[start : start + piece]) for start in range(0, len(data), piece))
    return b"".join([*pieces, message(b"c", b"")])


class Wire:
    def __init__(self, url: str) -> None:
        # psycopg logs in, and then its socket is borrowed.
        self.login = psycopg.connect(url, autocommit=True)
        self.socket = socket.socket(fileno=os.dup(self.login.fileno()))
        self.socket.setblocking(True)
        self.reader = self.socket.makefile("rb")

    def close(self) -> None:
        self.reader.close()
        self.socket.close()
        self.login.close()

    def read_until(self, wanted: bytes) -> None:
        while True:
            header = self.reader.read(5)
            if len(header) < 5:
                raise ServerError("the server closed the connection")
            body = self.reader.read(struct.unpack(">I", header[1:])[0] - 4)
            if header[:1] == b"E":
                raise ServerError(body.replace(b"\0", b" ").decode())
            if header[:1] == wanted:
                return

    def copy_in(self, sql: str, messages: bytes | bytearray) -> None:
        self.start_copy(sql)
        self.end_copy(messages)

    def start_copy(self, sql: str) -> None:
        self.socket.sendall(message(b"Q", sql.encode() + b"\0"))
        self.read_until(b"G")

    def end_copy(self, messages: bytes | bytearray) -> None:
        self.socket.sendall(messages)
        self.read_until(b"Z")

    def drain(self, sql: str, rows: int) -> None:
        """Receives a result without decoding it, and checks the server's count of its rows."""
        self.socket.sendall(message(b"Q", sql.encode() + b"\0"))
        buffer, tail = memoryview(bytearray(PIECE)), b""
        while not tail.endswith(READY):
            count = self.socket.recv_into(buffer)
            if count == 0:
                raise ServerError("the server closed the connection")
            tail = (tail + buffer[max(0, count - 200) : count])[-200:]
        if not tail.endswith(b" %d\0" % rows + READY):
            raise ServerError(f"{sql} did not end with {rows} rows: {tail!r}")
