"""The downloadable copy of each snapshot. A copy is trusted only after its bytes have been hashed."""

import hashlib
from collections.abc import Generator
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import IO

from django.conf import settings
from django.core.files import File
from django.db.models.functions import Now

from core import audit
from core.accounts.roles import get_system_user
from core.errors import Refused
from snapshots.models import Snapshot

CHUNK_BYTES = 2**20


class StoredFileError(Refused):
    """A snapshot's file is not stored, cannot be read, or does not have the inventory's hash."""

    code = "snapshot_file_invalid"


class VerifiedFile:
    """An iterable of the chunks of a stored file whose hash matched when it was opened. The caller must close it."""

    def __init__(self, snapshot: Snapshot) -> None:
        """Raises StoredFileError unless the whole file hashes to `snapshot.sha256`."""
        if not snapshot.file.name:
            raise StoredFileError(f"The file of the {snapshot} is no longer kept.")
        self._snapshot = snapshot
        try:
            with ExitStack() as cleanup:
                self._file = cleanup.enter_context(snapshot.file.storage.open(snapshot.file.name))
                self.size = sum(map(len, self))
                cleanup.pop_all()
        except FileNotFoundError:
            raise StoredFileError(f"The file of the {snapshot} is missing from storage.") from None
        except OSError as error:
            raise StoredFileError(f"The file of the {snapshot} cannot be read: {error.strerror}.") from error

    def __iter__(self) -> Generator[bytes]:
        """Withhold the last chunk until the hash matches, so a file that changes while it is read never completes."""
        digest, previous_chunk = hashlib.sha256(), b""
        for chunk in self._file.chunks(CHUNK_BYTES):
            digest.update(chunk)
            if previous_chunk:
                yield previous_chunk
            previous_chunk = chunk
        if digest.hexdigest() != self._snapshot.sha256:
            raise StoredFileError(
                f"The file of the {self._snapshot} is truncated or altered: "
                f"it hashes to {digest.hexdigest()}, but the inventory says {self._snapshot.sha256}."
            )
        yield previous_chunk

    def close(self) -> None:
        self._file.close()


def ensure_stored_file(snapshot: Snapshot, content: IO[bytes]) -> bool:
    """Store `content`, which has the inventory's hash, unless the stored file already matches.

    Return True if it replaced a damaged or missing file, and False if the file was intact, pruned or new.
    Raises StoredFileError if the new file does not read back with the inventory's hash.
    """
    try:
        VerifiedFile(snapshot).close()
    except StoredFileError as error:
        problem = str(error)
    else:
        return False
    is_repair = bool(snapshot.file.name)
    _replace_file(snapshot, content)
    VerifiedFile(snapshot).close()
    if is_repair:
        audit.record_event("snapshot.file_repaired", actor=get_system_user(), target=snapshot, reason=problem)
    return is_repair


def prune_files() -> None:
    """Delete the files that are older than REFDESK_SNAPSHOT_FILES_KEPT_DAYS."""
    retention = timedelta(days=settings.REFDESK_SNAPSHOT_FILES_KEPT_DAYS)
    for snapshot in Snapshot.objects.filter(file_stored_at__lt=Now() - retention):
        # Filtered by name, because a job can replace the file concurrently.
        unchanged = Snapshot.objects.filter(pk=snapshot.pk, file=snapshot.file.name)
        snapshot.file.delete(save=False)
        unchanged.update(file="", file_stored_at=None)


def _replace_file(snapshot: Snapshot, content: IO[bytes]) -> None:
    old_name = snapshot.file.name or ""
    snapshot.file.save("snapshot", File(content), save=False)
    # A send job and a verify job can store the same day concurrently. The first update wins.
    if not Snapshot.objects.filter(pk=snapshot.pk, file__in=[old_name, ""]).update(
        file=snapshot.file.name, file_stored_at=Now()
    ):
        snapshot.file.delete(save=False)
    elif old_name:
        # Nothing refers to the damaged file any more, so a failure to delete it must not fail the repair.
        with suppress(OSError):
            snapshot.file.storage.delete(old_name)
    snapshot.refresh_from_db()
