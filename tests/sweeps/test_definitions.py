import pytest
from django.core.management import CommandError, call_command

from core.accounts.roles import get_system_user
from sandbox.suppliers.registration import add_credential
from sources.models import Source
from tests.sweeps.helpers import run_sweep


@pytest.fixture
def define(tmp_path, db):
    def define_file(content):
        (tmp_path / "acme.toml").write_bytes(content)
        call_command("source", "define", str(tmp_path / "acme.toml"))

    return define_file


def test_a_file_adds_a_source_and_then_updates_it(acme, define, capsys):
    settings = f"# Acme's contract of May.\n{acme.settings}"
    text = f'name = "acme"\nbase_url = "{acme.url}"\n\n{settings}'
    define(text.replace("\n", "\r\n").encode("utf-8-sig"))
    add_credential(Source.objects.get(), acme.accounts[0], get_system_user())

    define(f"obey_robots = true\n{text}".encode())

    source = Source.objects.get()
    assert capsys.readouterr().out == "Added the source acme.\nUpdated the source acme.\n"
    assert source.connection.settings == settings
    assert source.obey_robots
    assert run_sweep(source).status == "completed"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name = ", "not valid TOML"),
        (b'name = "a"', "missing required field `base_url`"),
        (b'name = "a"\nbase_url = "http://127.0.0.1:9"\nplatfrom = "iek"', "unknown field `platfrom`"),
        (b'name = "a"\nbase_url = "http://127.0.0.1:9"\nentity_type = "part"', "part"),
        (b'name = "A"\nbase_url = "http://127.0.0.1:9"\nplatform = "fax"', "lower-case letters"),
        ("name".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(define, content, cause):
    with pytest.raises(CommandError, match=cause):
        define(content)

    assert not Source.objects.exists()
