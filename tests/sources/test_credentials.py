from datetime import timedelta

import pytest
from cryptography.fernet import Fernet
from django.core.exceptions import PermissionDenied
from django.core.management import CommandError, call_command
from django.utils import timezone

from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts
from core.encryption import check_encryption_keys, secrets_rotating
from core.errors import InvalidInput
from sources import credentials
from sources.models import Credential, Source
from sources.rates import parse_rate
from sources.results import KeyUsage
from sources.states import KeyHealth, WorkKind


@pytest.fixture
def source(db):
    return Source.objects.create(name="shop", base_url="http://127.0.0.1:9")


def save_key(key, secret="open sesame"):
    credentials.save_credential(credential=key, secret=secret, acting_user=get_system_user())
    key.refresh_from_db()
    return key


def get_usable_key_names(source):
    return [
        key.ref
        for key in credentials.get_usable_keys(source, WorkKind.CATALOG, customer="")
        if not credentials.is_recently_rejected(key)
    ]


def test_secrets_survive_a_rotation_of_the_encryption_key(source, settings, capsys):
    key = save_key(Credential(source=source, ref="one"))
    old, new = settings.ENCRYPTION_KEYS[0], Fernet.generate_key().decode()
    settings.ENCRYPTION_KEYS = [new]
    with pytest.raises(CommandError, match="The secret of key one cannot be decrypted"):
        call_command("rotate_secrets")

    settings.ENCRYPTION_KEYS = [new, old]
    call_command("rotate_secrets")
    settings.ENCRYPTION_KEYS = [new]

    key.refresh_from_db()
    assert credentials.decrypt_secret(key) == "open sesame"
    assert capsys.readouterr().out == "rotated: 1\n"


@pytest.mark.parametrize("keys", [[], ["too short"]])
def test_nothing_serves_without_a_valid_encryption_key(settings, keys):
    assert check_encryption_keys() == []
    settings.ENCRYPTION_KEYS = keys

    assert "REFDESK_ENCRYPTION_KEYS" in check_encryption_keys()[0].msg


def test_saving_without_a_secret_keeps_the_stored_one_and_a_new_one_ends_a_rejection(source):
    key = save_key(Credential(source=source, ref="one"))
    credentials.record_key_usage({key.pk: KeyUsage(1, 1, KeyHealth.REJECTED, "401")})

    assert credentials.decrypt_secret(save_key(key, "")) == "open sesame"
    assert key.health == "rejected"
    assert get_open_alerts().count() == 1
    assert credentials.decrypt_secret(save_key(key, "new")) == "new"
    assert key.health == "healthy"
    assert get_open_alerts().count() == 0


def test_a_key_is_not_sent_to_a_new_origin_until_its_secret_is_entered_again(source):
    key = save_key(Credential(source=source, ref="one"))

    source.base_url = "HTTP://127.0.0.1:9/v2"
    assert get_usable_key_names(source) == ["one"]
    source.base_url = "http://127.0.0.1:10"
    assert get_usable_key_names(source) == []

    source.save()
    save_key(key)
    assert get_usable_key_names(source) == ["one"]


def test_a_rejected_key_is_only_a_fallback_for_an_hour(source):
    first, _ = (save_key(Credential(source=source, ref=ref)) for ref in ("one", "two"))
    credentials.record_key_usage({first.pk: KeyUsage(1, 1, KeyHealth.REJECTED, "401")})
    assert get_usable_key_names(source) == ["two"]

    Credential.objects.update(last_used_at=timezone.now() - timedelta(minutes=61))

    assert get_usable_key_names(source) == ["one", "two"]


def test_the_primary_is_the_active_system_key_with_the_lowest_id(source):
    kinds = [{"customer": "ann"}, {"is_active": False}, {}, {}]
    keys = [save_key(Credential(source=source, ref=f"key{number}", **fields)) for number, fields in enumerate(kinds)]

    assert credentials.get_primary_key_id(source) == keys[2].pk


@pytest.mark.parametrize(
    ("fields", "secret", "cause"),
    [
        ({}, "", "needs its secret"),
        ({}, "two\nlines", "one line"),
        ({"budget": "fast"}, "s", "not a rate"),
        ({"budget": "0/s"}, "s", "not a rate"),
        ({"ref": "shop"}, "s", "A source has this name"),
        ({"customer": "a/b"}, "s", "lower-case letters"),
    ],
)
def test_a_malformed_key_is_rejected_with_the_cause(source, fields, secret, cause):
    with pytest.raises(InvalidInput, match=cause):
        save_key(Credential(source=source, **{"ref": "one", **fields}), secret)


def test_only_an_administrator_may_save_a_key(source, operator):
    with pytest.raises(PermissionDenied):
        credentials.save_credential(credential=Credential(source=source, ref="one"), secret="s", acting_user=operator)


def test_rates_are_read_in_seconds():
    rates = [parse_rate(text) for text in ("5/s", "150 / 30s", "2/min", "9/2h", "")]

    assert rates == [(5, 1), (150, 30), (2, 60), (9, 7200), None]


def test_a_key_can_be_saved_after_a_source_takes_its_name(source):
    key = save_key(Credential(source=source, ref="one"))
    Source.objects.create(name="one", base_url="http://127.0.0.1:9")

    assert credentials.decrypt_secret(save_key(key, "new")) == "new"


def test_a_rotation_includes_the_secrets_of_other_apps(db):
    def rotate_two_secrets(**kwargs):
        return 2

    secrets_rotating.connect(rotate_two_secrets)
    try:
        assert credentials.rotate_secrets(acting_user=get_system_user()) == 2
    finally:
        secrets_rotating.disconnect(rotate_two_secrets)
