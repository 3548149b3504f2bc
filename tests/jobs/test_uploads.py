import errno
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.utils import timezone

from core.errors import Refused, ServiceUnavailable
from core.jobs.lifecycle import cancel_job, retry_job
from core.jobs.models import Job, Upload
from core.jobs.uploads.storage import open_upload, prune_uploads, store_upload


def test_an_upload_is_read_back_from_any_storage(operator, settings):
    settings.STORAGES = settings.STORAGES | {"default": {"BACKEND": "django.core.files.storage.InMemoryStorage"}}
    upload = store_upload(file=ContentFile(b"a,b\n", name="../prices.csv"), acting_user=operator)
    with open_upload(upload) as file:
        assert upload.name == "prices.csv"
        assert file.read() == b"a,b\n"


def test_a_full_file_store_gives_a_clear_error_and_keeps_no_partial_file(operator, settings, tmp_path):
    class FailingOnSecondRead(ContentFile):
        read_count = 0

        def chunks(self, chunk_size=None):
            self.read_count += 1
            yield b"a,b\n"
            if self.read_count == 2:
                raise OSError(errno.ENOSPC, "No space left on device")

    settings.MEDIA_ROOT = tmp_path
    with pytest.raises(ServiceUnavailable, match=r"file store rejected a\.csv: No space left on device"):
        store_upload(file=FailingOnSecondRead(b"a,b\n", name="a.csv"), acting_user=operator)
    assert list((tmp_path / "uploads").iterdir()) == []
    assert not Upload.objects.exists()


def test_pruning_keeps_the_files_of_unfinished_and_recent_jobs(submit_job, operator):
    uploads = {
        name: store_upload(file=ContentFile(b"a\n", name=name), acting_user=operator)
        for name in ("unused", "queued", "recent", "old")
    }
    jobs = {name: submit_job(upload=uploads[name]) for name in ("queued", "recent", "old")}
    for name in ("recent", "old"):
        cancel_job(job_id=jobs[name].pk, acting_user=operator)
    long_ago = timezone.now() - timedelta(days=31)
    Upload.objects.update(created_at=long_ago)
    Job.objects.filter(pk=jobs["old"].pk).update(finished_at=long_ago)
    uploads["previewed"] = store_upload(file=ContentFile(b"a\n", name="previewed"), acting_user=operator)

    prune_uploads()

    kept = [name for name, upload in uploads.items() if default_storage.exists(upload.file.name)]
    assert kept == ["queued", "recent", "previewed"]
    with pytest.raises(Refused, match="no longer kept"):
        retry_job(job_id=jobs["old"].pk, acting_user=operator)
