"""Files that jobs read, kept in Django's storage so that workers need no shared disk."""

import hashlib
from contextlib import suppress
from datetime import timedelta
from pathlib import Path, PurePath
from typing import IO, Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.files import File
from django.core.files.storage import default_storage
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, NotFound, ServiceUnavailable
from core.jobs.models import Job, RowError, Upload


def store_upload(*, file: File[Any], acting_user: User) -> Upload:
    """Copy `file` to the file store. Raises `ServiceUnavailable`, and leaves nothing there, if the store fails."""
    require_permission(acting_user, Permission.OPERATE)
    name = PurePath(file.name or "upload").name.encode(errors="replace").decode()
    if file.size > settings.REFDESK_UPLOAD_LIMIT_MB * 1_000_000:
        raise InvalidInput(
            f"{name} is {file.size / 1_000_000:,.1f} MB, and the limit is {settings.REFDESK_UPLOAD_LIMIT_MB:,} MB. "
            "Split the file, or raise REFDESK_UPLOAD_LIMIT_MB.",
            code="too_large",
        )
    digest = hashlib.sha256()
    for chunk in file.chunks():
        digest.update(chunk)
    upload = Upload(name=name, size=file.size, sha256=digest.hexdigest(), uploaded_by=acting_user)
    upload.file = _save_file(upload.file.field.generate_filename(upload, name), file, name)
    upload.save()
    return upload


def _save_file(storage_name: str, file: File[Any], display_name: str) -> str:
    try:
        return default_storage.save(storage_name, file)
    except Exception as error:  # Each storage back end has its own exceptions.
        with suppress(Exception):
            default_storage.delete(storage_name)
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ServiceUnavailable(f"The file store rejected {display_name}: {cause}. Nothing was stored.") from error


def store_local_file(*, path: Path, acting_user: User) -> Upload:
    try:
        opened = path.open("rb")
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    with opened:
        return store_upload(file=File(opened, name=path.name), acting_user=acting_user)


def open_upload(upload: Upload | None) -> IO[bytes]:
    """Open the file for reading; the caller closes it. Raises `NotFound` if it was pruned or is not in storage."""
    if upload is None or not upload.file or not default_storage.exists(str(upload.file)):
        raise NotFound("The uploaded file is not in storage. Upload it again.")
    return default_storage.open(str(upload.file))


def prune_uploads() -> None:
    """Delete files that no job uses, and the files and row errors of long-finished jobs."""
    cutoff = Now() - timedelta(days=settings.REFDESK_JOB_FILES_KEPT_DAYS)
    needed = Job.objects.filter(Q(finished_at=None) | Q(finished_at__gte=cutoff), upload=OuterRef("pk"))
    for upload in Upload.objects.exclude(file="").filter(~Exists(needed), created_at__lt=Now() - timedelta(days=1)):
        upload.file.delete()
    RowError.objects.filter(job__finished_at__lt=cutoff).delete()
