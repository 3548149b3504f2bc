"""OpenID Connect, in a browser, against oidc-provider-mock."""

from datetime import timedelta

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.utils import timezone

from core import audit
from core.accounts import oidc
from core.tasks import prune_logins
from sandbox.services.base import LOOPBACK, find_free_port
from tests.support.extra_services import run_oidc_provider
from tests.support.users import PASSWORD, ApiClient, create_logged_in_client, create_user_token

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with run_oidc_provider(tmp_path_factory.mktemp("oidc")) as url:
        yield url


@pytest.fixture(autouse=True)
def configure_provider(settings, issuer, live_server):
    settings.REFDESK_URL = live_server.url
    settings.OIDC_ISSUER, settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = issuer, "refdesk", "secret"
    settings.OIDC_GROUPS_BY_ROLE = {"Administrator": ["data-admins"], "Operator": ["data-ops"], "Viewer": ["staff"]}
    settings.OIDC_SUPERUSER_GROUPS = ["it"]
    oidc._get_client.cache_clear()


@pytest.fixture
def sign_in(page, issuer):
    """`sign_in("subject", groups=[...])` logs in with those claims, and returns the text of the resulting page."""

    def sign_in_as(subject, *, path="/admin/", **claims):
        httpx.put(f"{issuer}/users/{subject}", json=claims).raise_for_status()
        page.context.clear_cookies()
        page.goto(path)
        page.get_by_role("link", name="Log in with single sign-on").click()
        page.locator("input[name=sub]").fill(subject)
        with page.expect_navigation():
            page.get_by_role("button", name="Authorize", exact=True).click()
        return page.inner_text("body")

    return sign_in_as


def get_role_names(username):
    return [group.name for group in User.objects.get(username=username).groups.all()]


def test_the_role_follows_the_groups_at_each_login(sign_in, page):
    sign_in("1", path="/admin/core/alert/?kind=x", preferred_username="ann", groups=["staff", "data-admins", "it"])
    user = User.objects.get(username="ann")
    api = ApiClient(create_user_token(user))
    assert page.url.endswith("/admin/core/alert/?kind=x")
    assert get_role_names("ann") == ["Administrator"]
    assert user.is_superuser

    sign_in("1", preferred_username="renamed", groups=["staff"])
    assert get_role_names("ann") == ["Viewer"]
    assert audit.get_events(user).first().details["changes"] == {
        "groups": {"old": ["Administrator"], "new": ["Viewer"]},
        "is_superuser": {"old": True, "new": False},
    }
    assert "cannot have a password" in page.goto("/admin/password_change/").text()

    assert "is in no group that has a role" in sign_in("1", groups=["sales"])
    assert api.get("jobs").status_code == 403
    assert "/admin/login/" in page.goto("/admin/").url


def test_a_person_with_no_mapped_group_gets_no_account(sign_in):
    assert "is in no group that has a role" in sign_in("2", preferred_username="bob")
    assert not User.objects.filter(username="bob").exists()


def test_a_matching_name_or_email_never_opens_another_account(sign_in, settings):
    settings.OIDC_GROUPS_CLAIM = "realm_access.roles"
    root = User.objects.create_superuser("root", email="root@example.org", password=PASSWORD)

    for subject in ("3", "4"):
        sign_in(subject, preferred_username="root", email="root@example.org", realm_access={"roles": ["staff"]})

    users = User.objects.filter(oidc_identity__isnull=False)
    assert [user.is_superuser for user in users] == [False, False]
    assert root not in users
    assert "3 at http" in create_logged_in_client(root).get(f"/admin/auth/user/{users.earliest('pk').pk}/change/").text


def test_a_deactivated_user_stays_out_and_an_absent_one_loses_the_role(sign_in):
    sign_in("5", preferred_username="eve", groups="data-ops")
    prune_logins()
    assert get_role_names("eve") == ["Operator"]

    User.objects.filter(username="eve").update(last_login=timezone.now() - timedelta(days=31), is_active=False)
    prune_logins()

    assert get_role_names("eve") == []
    assert "The account eve is deactivated" in sign_in("5", groups="data-ops")


def test_a_callback_that_this_browser_did_not_start_is_rejected(client):
    response = client.get("/admin/oidc/callback/?code=x&state=y")

    assert response.status_code == 403
    assert "mismatching_state" in response.text


def test_a_provider_that_is_down_is_named(client, settings):
    settings.OIDC_ISSUER = f"http://{LOOPBACK}:{find_free_port()}"
    client.raise_request_exception = False

    response = client.get("/admin/oidc/login/")

    assert response.status_code == 503
    assert f"identity provider {settings.OIDC_ISSUER} failed" in response.text


def test_an_issuer_without_https_is_a_configuration_error(settings):
    settings.OIDC_ISSUER = "http://login.example.org"

    with pytest.raises(SystemCheckError, match="must begin with https://"):
        call_command("check", tags=["configuration"])


def test_with_passwords_off_only_single_sign_on_opens_a_session(serve, issuer, sign_in, page, viewer):
    url = serve(
        "--workers=1",
        env={
            "REFDESK_PASSWORD_LOGIN": "false",
            "REFDESK_OIDC_ISSUER": issuer,
            "REFDESK_OIDC_CLIENT_ID": "refdesk",
            "REFDESK_OIDC_CLIENT_SECRET": "$ecret",
            "REFDESK_OIDC_VIEWER_GROUPS": 'others, "cn=staff,dc=example"',
        },
    )
    password_session = {"sessionid": create_logged_in_client(viewer).cookies["sessionid"].value}
    csrf_token = "x" * 32
    with httpx.Client(
        base_url=url,
        cookies=password_session | {"csrftoken": csrf_token},
        headers={"X-CSRFToken": csrf_token},
        follow_redirects=True,
    ) as client:
        login_page = client.get("/admin/")
        login = client.post("/admin/login/", data={"username": "viewer", "password": PASSWORD})

    assert login_page.url.path == "/admin/login/"
    assert 'type="password"' not in login_page.text
    assert "Logging in with a password is turned off" in login.text
    sign_in("6", path=f"{url}/admin/login/?next=//elsewhere.invalid/", groups=["cn=staff,dc=example"])
    assert page.url == f"{url}/admin/"
