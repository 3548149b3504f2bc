"""Writes snapshots and their inventory to a directory, and verifies them. Orders need no database or broker."""

import datetime as dt
import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

import msgspec
import orjson

from core.errors import InvalidInput, NotFound, Refused
from snapshots.config import SnapshotConfig
from snapshots.generator import SnapshotGenerator, SnapshotSummary
from snapshots.sinks.file import open_atomic_file

INVENTORY_NAME = "inventory.json"

type FileOutcome = Literal["verified", "reproduced", "missing", "mismatched"]


class InventoryEntry(msgspec.Struct):
    day: int
    date: dt.date
    sha256: str


class DirectoryInventory(msgspec.Struct):
    config: SnapshotConfig = msgspec.field(name="world")
    snapshots: list[InventoryEntry]


def write_snapshots(directory: Path, config: SnapshotConfig, days: range) -> Iterator[SnapshotSummary]:
    """Write each of `days` to `directory`, and yield its summary.

    Raises Refused if the directory's inventory has another config, and HashMismatch if it has another hash for a day.
    """
    with _lock_directory(directory), closing(SnapshotGenerator(config)) as generator:
        inventory = (
            read_inventory(directory) if (directory / INVENTORY_NAME).exists() else DirectoryInventory(config, [])
        )
        if inventory.config != config:
            raise Refused(
                f"{directory} holds snapshots of {inventory.config}, and this run is of {config}. "
                "Use the same settings, or another directory."
            )
        hashes = {entry.day: entry.sha256 for entry in inventory.snapshots}
        for day in days:
            with open_atomic_file(directory / config.get_file_name(day)) as file:
                summary = generator.generate_snapshot(day, file)
                if day in hashes:
                    summary.require_hash(hashes[day])
                else:
                    inventory.snapshots.append(InventoryEntry(day, summary.date, summary.sha256))
                    _write_inventory(directory, inventory)
            yield summary


def verify_snapshots(
    directory: Path, config: SnapshotConfig, entries: list[InventoryEntry], *, allow_missing: bool = False
) -> Iterator[tuple[SnapshotSummary, FileOutcome, str]]:
    """Regenerate each of `entries` and hash its file. Yield the summary, the outcome and an error message, if any.

    A file that does not exist is an error unless `allow_missing` is set.
    """
    with closing(SnapshotGenerator(config)) as generator:
        for entry in entries:
            summary, path = generator.generate_snapshot(entry.day), directory / config.get_file_name(entry.day)
            remedy = f"Write it again with --day {entry.day + 1}"
            if mismatch := summary.describe_mismatch(entry.sha256):
                yield summary, "mismatched", mismatch
            elif not path.exists() and allow_missing:
                yield summary, "reproduced", ""
            elif not path.exists():
                yield summary, "missing", f"{path} is missing. {remedy}, or pass --allow-missing."
            elif _hash_file(path) != entry.sha256:
                yield summary, "mismatched", f"{path} has been altered. {remedy}."
            else:
                yield summary, "verified", ""


def read_inventory(directory: Path) -> DirectoryInventory:
    path = directory / INVENTORY_NAME
    try:
        inventory = msgspec.json.decode(path.read_bytes(), type=DirectoryInventory)
    except FileNotFoundError:
        raise NotFound(f"There is no {path}. A run with --out writes it.") from None
    except (msgspec.DecodeError, UnicodeError, InvalidInput) as error:
        raise InvalidInput(
            f"{path} is not a snapshot inventory ({error}). Restore it, or use another directory."
        ) from None
    for entry in inventory.snapshots:
        if not 0 <= entry.day == inventory.config.get_day(entry.date):
            raise InvalidInput(f"{path} says that day {entry.day} is {entry.date}, which it is not. Restore the file.")
    return inventory


def _write_inventory(directory: Path, inventory: DirectoryInventory) -> None:
    inventory.snapshots.sort(key=lambda entry: entry.day)
    with open_atomic_file(directory / INVENTORY_NAME) as file:
        file.write(orjson.dumps(msgspec.to_builtins(inventory), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize runs on `directory`, which would otherwise overwrite each other's inventory entries."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
