"""Atomic, durable file writes."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

SYNC_INTERVAL_SECONDS = 0.05


@contextmanager
def open_atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that is synced and renamed to `path`. If the block raises, `path` is unchanged."""
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        with temporary_path.open("wb") as file, _sync_in_background(file):
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _sync_in_background(file: IO[bytes]) -> Iterator[None]:
    """Call `fsync` periodically during the block, so that the final `fsync` has little data to write."""
    written = threading.Event()

    def sync_periodically() -> None:
        while not written.wait(SYNC_INTERVAL_SECONDS):
            os.fsync(file.fileno())

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(sync_periodically)
        try:
            yield
        finally:
            written.set()
    future.result()
    file.flush()
    os.fsync(file.fileno())
