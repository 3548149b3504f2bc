"""A stored file that is truncated, altered or missing is never downloaded or reported as verified."""

import shutil
from pathlib import Path

import orjson
import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from django.core.management import CommandError, call_command

from core.models import AuditEvent
from core.web.admin.base import get_admin_url
from snapshots.models import Delivery, Snapshot
from snapshots.services import stored_files
from tests.snapshots.helpers import build_orders_config, generate_content, get_outcomes, run_snapshot_command
from tests.support.admin import get_page_messages, run_action

CORRUPTIONS = {
    "truncated": lambda path: path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1])),
    "emptied": lambda path: path.write_bytes(b""),
    "same size": lambda path: path.write_bytes(path.read_bytes().replace(b'"qty":1', b'"qty":9', 1)),
    "appended": lambda path: path.write_bytes(path.read_bytes() + b"{}\n"),
    "missing": Path.unlink,
}


@pytest.fixture
def delivery(transactional_db, topics):
    run_snapshot_command("--day", 1)
    return Delivery.objects.get()


def get_stored_path():
    return Path(Snapshot.objects.get().file.path)


def request_download(client, delivery):
    return client.get(get_admin_url(delivery, "download"), follow=True)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_damaged_file_is_not_served_until_verify_repairs_it(delivery, operator_client, corruption):
    damaged_path = get_stored_path()
    CORRUPTIONS[corruption](damaged_path)
    expected_cause = "missing from storage" if corruption == "missing" else "truncated or altered"

    response = request_download(operator_client, delivery)
    assert not response.streaming
    assert expected_cause in get_page_messages(response)[0]

    run_action(operator_client, "verify_selected", delivery, _confirmed="1")
    assert get_outcomes() == [(0, "sent"), (0, "repaired")]
    assert expected_cause in AuditEvent.objects.get(action="snapshot.file_repaired").reason
    assert request_download(operator_client, delivery).getvalue() == generate_content(build_orders_config(), 0)
    assert not damaged_path.exists()
    assert run_snapshot_command("--verify")[0]["outcome"] == "verified"


def test_sending_a_day_again_replaces_its_damaged_file(delivery):
    CORRUPTIONS["truncated"](get_stored_path())
    run_snapshot_command("--day", 1)
    assert get_stored_path().read_bytes() == generate_content(build_orders_config(), 0)


def test_verify_fails_when_storage_truncates_the_new_file(delivery, monkeypatch):
    save = FileSystemStorage.save

    def save_truncated(storage, name, content, **options):
        return save(storage, name, ContentFile(next(content.chunks(100))), **options)

    monkeypatch.setattr(FileSystemStorage, "save", save_truncated)
    get_stored_path().unlink()

    with pytest.raises(CommandError, match=r"1 of 1 snapshots failed verification.*truncated or altered"):
        run_snapshot_command("--verify")
    assert get_outcomes() == [(0, "sent"), (0, "failed")]


def test_a_file_that_changes_during_a_download_is_not_completed(delivery, viewer_client, monkeypatch):
    monkeypatch.setattr(stored_files, "CHUNK_BYTES", 1_000)
    response = request_download(viewer_client, delivery)
    assert int(response["Content-Length"]) == delivery.size
    CORRUPTIONS["same size"](get_stored_path())

    chunks = []
    with pytest.raises(stored_files.StoredFileError):
        chunks.extend(response.streaming_content)
    assert 0 < sum(map(len, chunks)) < delivery.size


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_verify_reports_a_damaged_file_in_a_directory(tmp_path, capsys, corruption):
    run_snapshot_command("--day", 1, "--days", 2, "--out", tmp_path)
    CORRUPTIONS[corruption](tmp_path / "orders-2026-06-02.jsonl")

    with pytest.raises(CommandError, match=r"1 of 2 snapshots differ.*02\.jsonl .*--day 2"):
        call_command("snapshot", "--verify", "--out", str(tmp_path), "--json")
    outcomes = [result["outcome"] for result in orjson.loads(capsys.readouterr().out)["snapshots"]]
    assert outcomes == ["verified", "missing" if corruption == "missing" else "mismatched"]


def test_allow_missing_accepts_only_files_that_do_not_exist(tmp_path):
    run_snapshot_command("--day", 1, "--days", 2, "--out", tmp_path)
    first_path = tmp_path / "orders-2026-06-01.jsonl"
    shutil.move(first_path, tmp_path / "moved")
    arguments = ("--verify", "--allow-missing", "--out", tmp_path)
    assert [result["outcome"] for result in run_snapshot_command(*arguments)] == ["reproduced", "verified"]

    first_path.touch()
    with pytest.raises(CommandError, match="has been altered"):
        run_snapshot_command(*arguments)
