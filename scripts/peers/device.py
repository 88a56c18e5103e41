"""What the disk can do, measured with direct I/O."""

import mmap
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

BLOCK = 4 << 20
FILE = 1 << 30
SMALL_READ = 64 << 10


@dataclass(frozen=True)
class Device:
    write_rate: float
    read_rate: float
    small_read_seconds: float


def measure(directory: Path) -> Device:
    path = directory / "probe"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    path.unlink()
    block = mmap.mmap(-1, BLOCK)
    block.write(os.urandom(BLOCK))
    with ThreadPoolExecutor(4) as pool:
        started = time.perf_counter()
        written = sum(pool.map(lambda at: os.pwrite(file, block, at), range(0, FILE, BLOCK)))
        os.fdatasync(file)
        flushed = time.perf_counter()
        read = sum(pool.map(lambda at: os.preadv(file, [block], at), range(0, FILE, BLOCK)))
        ended = time.perf_counter()
    small, times = mmap.mmap(-1, SMALL_READ), []
    for at in random.sample(range(0, FILE, SMALL_READ), 500):
        sent = time.perf_counter()
        os.preadv(file, [small], at)
        times.append(time.perf_counter() - sent)
    os.close(file)
    return Device(written / (flushed - started), read / (ended - flushed), statistics.median(times))
