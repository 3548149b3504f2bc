"""The test database is the temporary server's own, so the processes that tests spawn find it by DATABASE_URL."""

import hashlib
import subprocess
from pathlib import Path

import django
import pytest
from django.apps import apps
from django.core.management import call_command
from django.core.management.commands import flush
from django.db import connection, connections

from sandbox.services.postgres import find_program


def reset_database():
    """Restore the rows that the migrations created. Runs after each transactional test; tests may call it too."""
    with connection.cursor() as cursor:
        cursor.execute("CALL seed.reset()")


@pytest.fixture(scope="session")
def django_db_setup(request, postgres, redis_server, django_db_blocker):
    with django_db_blocker.unblock():
        _migrate(request.config, postgres.address)
        with connection.cursor() as cursor:
            cursor.execute(Path(__file__).with_name("reset_database.sql").read_text())
    with pytest.MonkeyPatch.context() as patch:
        # Django runs `flush` after each transactional test.
        patch.setattr(flush.Command, "handle", lambda *_, **__: reset_database())
        yield
    connections.close_all()


def _migrate(config, url):
    """Migrating takes seconds, so its result is kept until a migration changes or `--create-db` is passed."""
    dump = config.cache.mkdir("migrated") / f"{_compute_schema_fingerprint()}.sql"
    if dump.exists() and not config.getoption("create_db"):
        restore = [
            find_program("psql"),
            "--no-psqlrc",
            "--single-transaction",
            "--set=ON_ERROR_STOP=1",
            "--file",
            dump,
            url,
        ]
        subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
        return
    call_command("migrate", verbosity=0, skip_checks=True)
    partial_dump = dump.with_suffix(f".{connection.settings_dict['PORT']}")
    subprocess.run([find_program("pg_dump"), "--file", partial_dump, url], check=True)
    for outdated in dump.parent.glob("*.sql"):
        outdated.unlink(missing_ok=True)
    partial_dump.replace(dump)


def _compute_schema_fingerprint():
    digest = hashlib.sha256(django.__version__.encode())
    for app in apps.get_app_configs():
        digest.update(repr([(model._meta.label, model._meta.permissions) for model in app.get_models()]).encode())
        for file in sorted([*Path(app.path).glob("migrations/*.*"), *Path(app.path).glob("sql/*.sql")]):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
