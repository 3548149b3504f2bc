"""The file store of a round's processes. The drill's own process does not import it."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.files import File
from django.core.files.storage import FileSystemStorage


class FillableStorage(FileSystemStorage):
    """While `marker_path` exists, each write stops partway with ENOSPC, and is recorded in that file."""

    def __init__(self, marker_path: str, **options: Any) -> None:
        super().__init__(**options)
        self._marker_path = Path(marker_path)

    def save(self, name: str | None, content: Any, max_length: int | None = None) -> str:
        try:
            with self._marker_path.open("r+") as marker:
                marker.write(f"{name}\n")
        except FileNotFoundError:
            return super().save(name, content, max_length)
        return super().save(name, _TruncatedFile(content), max_length)


class _TruncatedFile(File):  # type: ignore[type-arg]
    def chunks(self, chunk_size: int | None = None) -> Iterator[bytes]:
        yield next(super().chunks(1024), b"")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
