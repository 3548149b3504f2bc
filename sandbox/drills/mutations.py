"""Mutations that remove a guard from a copy of the code, to show that the checker detects the violation."""

import shutil
from pathlib import Path
from typing import NamedTuple

from sandbox.errors import SandboxError

PROJECT_ROOT = Path(__file__).parents[2]
PACKAGE_NAMES = ("config", "core", "handbook", "ingestion", "sandbox", "snapshots", "sources", "templates")


class Mutation(NamedTuple):
    file: str
    guard: str
    replacement: str


MUTATIONS = {
    # Archiving no longer skips a candidate that the source has sent since.
    "late-event": Mutation(
        "handbook/resync/sql/classify_candidates.sql", "THEN 'sent_since'", "AND false THEN 'sent_since'"
    ),
    # A job that resumes from its checkpoint forgets its totals.
    "job-totals": Mutation("core/jobs/execution/worker.py", "if chunk.checkpoint is None:", "if True:"),
}


def create_mutated_copy(guards: list[str], destination: Path) -> Path:
    for directory in PACKAGE_NAMES:
        shutil.copytree(PROJECT_ROOT / directory, destination / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name in guards:
        file, guard, replacement = MUTATIONS[name]
        if guard not in (text := (destination / file).read_text()):
            raise SandboxError(f"{file} does not contain {guard!r}. Update MUTATIONS[{name!r}].")
        (destination / file).write_text(text.replace(guard, replacement))
    return destination
