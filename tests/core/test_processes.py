import pytest
from django.db import connection, transaction

from tests.support.waiting import wait_until


def test_beat_stops_on_sigterm_in_the_middle_of_a_query(spawn, redis_client):
    beat = spawn("beat")
    wait_until(lambda: redis_client.llen("tasks"))

    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("LOCK django_celery_beat_periodictasks")
        wait_until(lambda: cursor.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        beat.request_stop()

    assert beat.wait() == 0


def test_startup_imports_no_admin_page_api_schema_or_data_library(refdesk):
    program = "import sys; print(*sys.modules)"

    modules = set(refdesk("shell", "--no-imports", "--command", program).stdout.split())

    assert "core.models" in modules
    assert modules & {"core.admin", "unfold.admin", "pydantic", "polars", "numpy", "authlib", "boto3"} == set()


@pytest.mark.parametrize("command", ["handbook", "resync", "entities", "token"])
def test_a_command_imports_no_admin_page_or_api_schema(refdesk, command):
    import_log = refdesk(command, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr

    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}

    assert "core.commands" in modules
    assert modules & {"unfold.admin", "pydantic"} == set()


def test_packages_in_the_working_directory_do_not_shadow_ours(refdesk, viewer, tmp_path):
    for name in ("config", "core", "handbook", "orjson"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('an unrelated module was imported')")

    result = refdesk("token", viewer.username, cwd=tmp_path)

    assert result.stderr == ""
    assert result.returncode == 0
