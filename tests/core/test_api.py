import base64
import re

import pytest
from django.core.exceptions import PermissionDenied
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection

from core.accounts import tokens
from core.models import Alert, ApiToken
from core.web.api.pagination import PageQuery, paginate
from tests.support.admin import get_page_url, run_action
from tests.support.users import ApiClient

LIST_PATH = "handbook/city"


def test_the_token_command_prints_only_a_token_that_works_and_is_stored_hashed(viewer, capsys):
    call_command("token", "viewer")
    [token] = capsys.readouterr().out.splitlines()

    assert ApiClient(token).get(LIST_PATH).status_code == 200
    assert token not in str(list(ApiToken.objects.values()))


def test_a_token_stops_working_when_revoked_or_when_its_user_is_deactivated_or_loses_the_role(
    viewer, viewer_api, viewer_client, operator, operator_api, administrator, administrator_api
):
    run_action(viewer_client, "revoke", viewer.api_tokens.get())
    operator.is_active = False
    operator.save()
    administrator.groups.clear()

    responses = [api.get(LIST_PATH) for api in (viewer_api, operator_api, administrator_api)]

    assert [(response.status_code, response.json()["code"]) for response in responses] == [
        *[(401, "unauthenticated")] * 2,
        (403, "forbidden"),
    ]


def test_nobody_creates_or_revokes_a_token_above_their_role(viewer, viewer_client, administrator, administrator_api):
    with pytest.raises(PermissionDenied):
        tokens.create_token(user=viewer, acting_user=administrator)
    with pytest.raises(CommandError, match="cannot hold a token"):
        call_command("token", "system")

    run_action(viewer_client, "revoke", administrator.api_tokens.get())

    assert administrator_api.get(LIST_PATH).status_code == 200


def test_a_token_made_in_the_admin_is_shown_once(viewer_client):
    token = viewer_client.post(get_page_url(ApiToken, "create"), {"_confirmed": 1, "name": "CI"}).context["token"]

    assert ApiClient(token).get(LIST_PATH).status_code == 200
    assert token not in viewer_client.get(get_page_url(ApiToken)).text


@pytest.mark.parametrize("key", [b"{", b"[1]", b'["a", null]', b'["\\u0000", "1"]', b"7"])
def test_a_malformed_cursor_is_rejected(viewer_api, key):
    response = viewer_api.get(LIST_PATH, {"cursor": base64.urlsafe_b64encode(key).decode()})

    assert response.status_code == 422
    assert response.json()["code"] == "invalid"


@pytest.mark.parametrize("descending", [False, True])
def test_pages_by_a_composite_key_return_each_row_once(db, descending):
    Alert.objects.bulk_create(Alert(kind=kind, subject=subject) for kind in "aBé" for subject in "1'x")
    rows, key = Alert.objects.values("kind", "raised_at", "id"), ("kind", "raised_at", "id")

    pages = [paginate(rows, PageQuery(limit=2), by=key, descending=descending)]
    while cursor := pages[-1]["next"]:
        pages.append(paginate(rows, PageQuery(limit=2, cursor=cursor), by=key, descending=descending))

    expected = list(rows.order_by(*key))[:: -1 if descending else 1]
    assert [row for page in pages for row in page["items"]] == expected


def test_the_documentation_page_loads_only_files_that_refdesk_serves(viewer_client):
    assets = re.findall(r'(?:src|href)="([^"]+)"', viewer_client.get("/api/v1/docs").text)

    assert "/static/ninja/swagger-ui-bundle.js" in assets
    assert {viewer_client.get(asset).status_code for asset in assets} == {200}


def test_bad_requests_get_errors_of_one_shape(viewer_api):
    resolve = "internal/handbook/city/resolve"
    responses = [
        viewer_api.get(LIST_PATH, {"limit": 1001}),
        viewer_api.get(LIST_PATH, {"q": "\0"}),
        viewer_api.get("no/such/route"),
        viewer_api.post(resolve, b"{"),
        viewer_api.post(resolve, {"ids": ["\0"]}),
        viewer_api.post(resolve, {"ids": ["x" * 3_000_000]}),
    ]

    assert [response.status_code for response in responses] == [422, 400, 404, 400, 400, 413]
    assert all(response.json().keys() == {"detail", "code"} for response in responses)
    assert viewer_api.post(resolve, {"ids": ["\\u0000"]}).status_code == 200


@pytest.mark.parametrize("statement", ["UPDATE core_auditevent SET reason = 'x'", "DELETE FROM core_auditevent"])
def test_the_audit_trail_is_read_only_in_the_database_itself(viewer_api, statement):
    with pytest.raises(DatabaseError, match="read-only"), connection.cursor() as cursor:
        cursor.execute(statement)
