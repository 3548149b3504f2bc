import os
import subprocess
import sys

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection

from tests.support.database import reset_database


@pytest.mark.django_db(transaction=True)
def test_a_reset_leaves_exactly_what_the_migrations_made(operator):
    Group.objects.get(name="Viewer").delete()

    reset_database()

    assert list(User.objects.values_list("username", flat=True)) == ["system"]
    assert Group.objects.get(name="Viewer").permissions.get().codename == "view"


def test_the_database_knows_the_case_of_letters_beyond_ascii(db):
    with connection.cursor() as cursor:
        cursor.execute("SELECT upper('тверь é'), lower('ÅÑ')")
        assert cursor.fetchone() == ("ТВЕРЬ É", "åñ")


def test_a_spawned_process_works_on_the_test_database(refdesk, viewer):
    token = refdesk("token", "viewer").stdout

    assert token.startswith(viewer.api_tokens.get().prefix)


def test_a_test_run_ignores_the_settings_and_the_database_that_the_shell_names(pytestconfig, tmp_path):
    shell = {"DJANGO_SETTINGS_MODULE": "config.settings", "DATABASE_URL": f"postgres:///{tmp_path}/not-for-tests"}
    one_test = f"{__file__}::{test_the_database_knows_the_case_of_letters_beyond_ascii.__name__}"

    run = subprocess.run(
        [sys.executable, "-m", "pytest", one_test],
        cwd=pytestconfig.rootpath,
        env={**os.environ, **shell},
        capture_output=True,
        text=True,
        check=False,
    )

    assert "1 passed" in run.stdout, run.stdout
