"""What every system can be asked to do."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..answers import Rows
from ..tables import Table

BATCH_ROWS = 100_000
T = TypeVar("T")


class System(ABC):
    name: str
    directory: Path

    @abstractmethod
    def query(self, sql: str) -> Rows: ...

    @abstractmethod
    def load(self, table: Table, batch_rows: int = BATCH_ROWS, connections: int = 2) -> float:
        """Commits the rows batch by batch, and returns the seconds until all were durable."""

    @abstractmethod
    def load_file(self, name: str, path: Path) -> None:
        """Loads CSV with a header, durably."""

    @abstractmethod
    def disk_bytes(self, name: str) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    def create(self, table: Table, *, enforce: bool) -> None:
        self.define(table.name, table.columns(), table.key, enforce=enforce)

    def define(self, name: str, columns: str, key: Sequence[str], *, enforce: bool) -> None:
        self.drop(name)
        constraint = f", PRIMARY KEY ({', '.join(key)})" if enforce and key else ""
        self.query(f"CREATE TABLE {name} ({columns}{constraint})")

    def drop(self, name: str) -> None:
        self.query(f"DROP TABLE IF EXISTS {name}")

    def settle(self, name: str) -> float:
        """Waits for the background work on a table, and returns the seconds that it took."""
        return wait_until_idle(os.getpid())


def wait_until_idle(pid: int, at_least: float = 0) -> float:
    """For how long the process was busy."""

    def busy_seconds() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    busy = 0.0
    for pause in range(1, 3000):
        before = busy_seconds()
        time.sleep(0.2)
        if busy_seconds() - before >= 0.025:
            busy += 0.2
        elif pause * 0.2 > at_least:
            return busy
    raise TimeoutError("still busy after ten minutes")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def share_out(items: Sequence[T], workers: Sequence[Callable[[T], object]]) -> float:
    """Each worker takes the next item until none is left. Returns the seconds that this took."""
    queue = iter(items)

    def drain(worker: Callable[[T], object]) -> None:
        for item in queue:
            worker(item)

    with ThreadPoolExecutor(len(workers)) as pool:
        return timed(lambda: list(pool.map(drain, workers)))
