"""Logins, passwords, superusers, and what the audit trail says about them."""

from datetime import timedelta

import pytest
from axes.models import AccessAttempt, AccessLog
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.core.management import CommandError, call_command
from django.test import Client, RequestFactory
from django.utils import timezone
from waffle.models import Switch

from core import audit
from core.models import ApiToken, AuditEvent
from core.tasks import prune_logins
from core.web.proxies import get_client_ip
from tests.support.admin import get_page_messages, get_page_url, run_action
from tests.support.users import PASSWORD, create_logged_in_client

pytestmark = pytest.mark.django_db

NEW_PASSWORD = "another password for tests"


@pytest.fixture
def root():
    return User.objects.create_superuser("root", password=PASSWORD)


@pytest.fixture
def root_client(root):
    return create_logged_in_client(root)


def log_in(username, password, **headers):
    return Client().post("/admin/login/", {"username": username, "password": password}, **headers).status_code


def edit_user(client, user, **fields):
    form = {"username": user.username, "is_active": True, "is_staff": True, "is_superuser": user.is_superuser}
    return client.post(get_page_url(User, "change", user.pk), form | fields)


def get_last_changes(target):
    return audit.get_events(target).first().details["changes"]


def test_logins_are_throttled_by_name(viewer, operator):
    assert [log_in("viewer", "wrong") for _ in range(5)] == [200] * 4 + [429]
    assert log_in("viewer", PASSWORD) == 429
    assert log_in("operator", PASSWORD) == 302


def test_behind_a_trusted_proxy_failed_logins_lock_out_only_that_client(viewer, settings):
    settings.TRUSTED_PROXIES = ["127.0.0.0/8"]
    for number in range(5):
        log_in("viewer", "wrong", HTTP_X_FORWARDED_FOR=f"198.51.100.{number}, 192.0.2.1")

    assert log_in("viewer", PASSWORD, HTTP_X_FORWARDED_FOR="192.0.2.1") == 429
    assert log_in("viewer", PASSWORD, HTTP_X_FORWARDED_FOR="192.0.2.2") == 302


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "expected"),
    [
        ("192.0.2.9", "192.0.2.1", "192.0.2.9"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("10.0.0.1", "unknown", "10.0.0.1"),
        ("::ffff:10.0.0.1", "192.0.2.7, 192.0.2.1:4711, 10.0.0.2", "192.0.2.1"),
        ("10.0.0.1", "[2001:db8::1]:4711", "2001:db8::1"),
    ],
)
def test_only_a_trusted_proxy_can_name_the_client(settings, peer, forwarded_for, expected):
    settings.TRUSTED_PROXIES = ["10.0.0.0/8"]

    assert get_client_ip(RequestFactory().get("/", REMOTE_ADDR=peer, HTTP_X_FORWARDED_FOR=forwarded_for)) == expected


def test_pruning_removes_only_expired_logins(viewer, time_machine):
    for age_days in (100, 0):
        time_machine.move_to(timezone.now() + timedelta(days=-100 if age_days else 100))
        log_in("viewer", PASSWORD)
        log_in(f"unknown-{age_days}", "wrong")

    prune_logins()

    assert Session.objects.count() == 1
    assert AccessLog.objects.count() == 1
    assert AccessAttempt.objects.get().username == "unknown-0"


def test_a_user_added_with_a_role_can_log_in_and_the_addition_is_audited(root, root_client):
    form = {"username": "new", "usable_password": "true", "password1": PASSWORD, "password2": PASSWORD}

    root_client.post("/admin/auth/user/add/", form | {"groups": Group.objects.get(name="Viewer").pk})

    event = AuditEvent.objects.get()
    assert log_in("new", PASSWORD) == 302
    assert event.actor == root
    assert str(event) == "user.added new"
    assert event.details["changes"] == {
        "username": {"old": None, "new": "new"},
        "groups": {"old": None, "new": ["Viewer"]},
    }


@pytest.mark.parametrize("field", ["is_superuser", "is_active", "is_staff"])
def test_a_superuser_can_be_demoted_only_if_another_can_log_in(root, root_client, field):
    other = User.objects.create_superuser("other")
    assert "root is the last superuser" in edit_user(root_client, root, **{field: False}).text
    assert getattr(User.objects.get(pk=root.pk), field)

    other.set_password(PASSWORD)
    other.save()
    assert edit_user(root_client, root, **{field: False}).status_code == 302


def test_the_last_superuser_keeps_a_password(root, root_client):
    response = root_client.post(
        f"/admin/auth/user/{root.pk}/password/", {"usable_password": "false", "unset-password": 1}
    )

    assert "root is the last superuser" in response.text
    assert log_in("root", PASSWORD) == 302


@pytest.mark.parametrize("interface", ["admin", "command"])
def test_a_user_who_is_given_a_password_later_can_log_in(root_client, monkeypatch, interface):
    user = User.objects.create_user("service")
    monkeypatch.setattr("getpass.getpass", lambda prompt: PASSWORD)

    if interface == "admin":
        root_client.post(f"/admin/auth/user/{user.pk}/password/", {"password1": PASSWORD, "password2": PASSWORD})
    else:
        call_command("changepassword", "service")

    assert log_in("service", PASSWORD) == 302
    assert audit.get_events(user).get().action == "user.password_changed"
    assert get_last_changes(user)["has_password"] == {"old": False, "new": True}


def test_the_system_user_cannot_be_given_a_password():
    with pytest.raises(CommandError, match="cannot have a password"):
        call_command("changepassword", "system")


def test_changing_ones_own_password_is_audited_without_its_value(viewer, viewer_client):
    form = {"old_password": PASSWORD, "new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD}

    viewer_client.post("/admin/password_change/", form | {"old_password": "wrong"})
    viewer_client.post("/admin/password_change/", form)

    event = AuditEvent.objects.get(actor=viewer)
    assert event.action == "user.password_changed"
    assert event.details == {"changes": {}}


def test_a_superuser_created_by_the_command_is_audited():
    call_command("createsuperuser", username="first", email="first@example.org", interactive=False)

    assert get_last_changes(User.objects.get(username="first"))["is_superuser"]["new"] is True


def test_the_audit_trail_shows_the_old_and_new_role_and_flag(root_client, viewer):
    flag = Switch.objects.create(name="test", active=False)

    edit_user(root_client, viewer, groups=Group.objects.get(name="Operator").pk)
    for active in (True, False, False):
        root_client.post(get_page_url(Switch, "change", flag.pk), {"name": "test", "active": active})

    assert [event.details["changes"] for event in audit.get_events(flag).reverse()] == [
        {"active": {"old": False, "new": True}},
        {"active": {"old": True, "new": False}},
    ]
    assert "groups: Viewer → Operator" in root_client.get(get_page_url(AuditEvent)).text


def test_submitting_the_token_form_again_creates_no_second_token(viewer_client):
    url = get_page_url(ApiToken, "create")
    form = {
        "_confirmed": 1,
        "name": "CI",
        "idempotency_key": viewer_client.get(url).context["form"]["idempotency_key"].value(),
    }

    viewer_client.post(url, form)
    reload = viewer_client.post(url, form, follow=True)

    assert ApiToken.objects.count() == 1
    assert "already created the token" in get_page_messages(reload)[0]


def test_an_action_that_changed_nothing_shows_a_warning(viewer, viewer_api, viewer_client):
    responses = [run_action(viewer_client, "revoke", viewer.api_tokens.get()) for _ in range(2)]

    assert [message.level_tag for page in responses for message in page.context["messages"]] == ["success", "warning"]
