"""The file store: S3, and a back end that is missing or broken."""

import hashlib

import httpx
import orjson
import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from tests.support.extra_services import S3Server

MIB = 1024 * 1024
# Prints the SHA-256 of the stored copy, and by how many bytes storing and reading it raised the peak memory.
ROUND_TRIP_PROGRAM = """
import hashlib, resource, sys
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
default_storage.save("warm-up", ContentFile(b"x"))
peak_before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with open("large.bin", "rb") as file:
    name = default_storage.save("large.bin", File(file))
with default_storage.open(name) as stored:
    digest = hashlib.file_digest(stored, "sha256").hexdigest()
growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_before
print(digest, growth * (1 if sys.platform == "darwin" else 1024))
"""


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")).run() as server:
        yield server


@pytest.mark.services
def test_a_large_file_goes_to_s3_and_back_in_bounded_memory(s3, refdesk, tmp_path):
    with (tmp_path / "large.bin").open("w+b") as file:
        file.truncate(300 * MIB)
        expected_digest = hashlib.file_digest(file, "sha256").hexdigest()

    result = refdesk("shell", "--verbosity=0", "--command", ROUND_TRIP_PROGRAM, env=s3.environment, cwd=tmp_path)

    assert result.stderr == ""
    digest, memory_growth = result.stdout.split()
    assert digest == expected_digest
    assert int(memory_growth) < 100 * MIB


@pytest.mark.services
def test_a_worker_that_shares_no_disk_loads_an_upload_from_s3(s3, spawn, refdesk, tmp_path):
    (tmp_path / "type.toml").write_text('name = "product"\n[attributes]\nprice = { kind = "number" }\n')
    (tmp_path / "rows.csv").write_text("key,price\n1,10\n2,20\n")
    call_command("entity_type", str(tmp_path / "type.toml"))
    spawn("worker", "jobs", "--concurrency=1", env=s3.environment | {"REFDESK_HOME": str(tmp_path / "other-host")})

    load = refdesk("load", "product", tmp_path / "rows.csv", "--source=a", "--json", env=s3.environment, timeout=120)

    assert orjson.loads(load.stdout)["rows_ok"] == 2


@pytest.mark.services
@pytest.mark.parametrize(("options", "is_down"), [({}, False), ({"secret_key": "wrong"}, True)])
def test_readiness_reports_an_s3_store_that_rejects_the_credentials(s3, serve, options, is_down):
    url = serve("--workers=1", env=s3.build_environment(**options))

    assert ("storage" in httpx.get(f"{url}/readyz", timeout=60).json()["down"]) is is_down


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        ({"BACKEND": "not_installed.Storage"}, "REFDESK_STORAGE cannot be loaded.*not_installed"),
        ({"BACKEND": "storages.backends.s3.S3Storage"}, "REFDESK_STORAGE needs `bucket_name`"),
        ({"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": {"bucket": "x"}}, "cannot be loaded.*'bucket'"),
    ],
)
def test_check_reports_a_back_end_that_cannot_be_used(settings, storage, message):
    settings.STORAGES = settings.STORAGES | {"default": storage}

    with pytest.raises(SystemCheckError, match=message):
        call_command("check", tags=["configuration"])
