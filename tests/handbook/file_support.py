"""Loading files into lists by the command."""

import orjson
import pytest
from django.core.management import CommandError, call_command

from core.jobs.models import RowError
from handbook.models import Entry


@pytest.fixture
def load(tmp_path, capsys):
    """`load(list_name, content, *options)` returns the job as JSON, with `exit` if the command failed."""

    def load_content(list_name, content, *options):
        path = tmp_path / "list"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            call_command("handbook", "load", list_name, str(path), "--json", *options)
        except CommandError as error:
            return orjson.loads(capsys.readouterr().out or "{}") | {"exit": str(error)}
        return orjson.loads(capsys.readouterr().out)

    return load_content


def get_reasons(job):
    """By row number, why the job rejected the row."""
    return dict(RowError.objects.filter(job=job["id"]).values_list("row_number", "reason"))


def get_values(list_name):
    """By id, the values of the list's entries."""
    states = (entry.published_state for entry in Entry.objects.filter(type=list_name))
    return {state["id"]: {name: state[name] for name in list(state)[3:]} for state in states}
