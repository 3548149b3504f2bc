import base64
import logging
import subprocess
from urllib.parse import quote

import pytest
from django.apps import apps
from django.contrib import admin

from core.web.admin.base import get_admin_url
from sandbox.services.postgres import find_program
from sandbox.suppliers import Acme
from sandbox.suppliers.server import Response
from tests.sweeps.helpers import (
    FAST_RETRIES,
    HEADER_AUTH,
    LINKS,
    LOGIN_AUTH,
    QUERY_AUTH,
    add_source,
    clear_interceptor,
    edit_response,
    get_error_reasons,
    intercept_requests,
    run_sweep,
)

# MARK is unchanged by every encoding of SECRET.
MARK = "PlantedSecret7Qx"
SECRET = f'a/b+c "{MARK}" &d'
BASIC_AUTH = 'auth = { type = "basic" }\n'
QUERY_LOGIN = LOGIN_AUTH.replace('path = "/v1/login"', 'path = "/v1/login", send_as = "query", query = "sid"')
ERROR_SETTINGS = """\
limits = { retry_seconds = 0.0001, attempts = 1, timeout_seconds = 5 }
errors = { code = "code", message = "message" }
"""


@pytest.fixture
def other_origin():
    with Acme(products=3, keys=1) as other:
        other.authenticate = lambda request: other.accounts[0]
        yield other


def build_failure_responses(other_origin):
    """Return one handler for each failure mode. Each echoes the request, including its secret."""

    def dump_request(request):
        return f"{request.query} {list(request.headers.values())} {request.body!r} {SECRET} {quote(SECRET)}"

    return [
        lambda request: Response(dump_request(request).encode(), 500),
        lambda request: Response({"error": dump_request(request)}, 400),
        lambda request: Response(
            f"<html>{dump_request(request)}</html>".encode(), headers={"Content-Type": quote(SECRET)}
        ),
        lambda request: Response({"code": 1, "message": f"{'x' * 460}{SECRET} {dump_request(request)}"}),
        lambda request: Response({dump_request(request): 1}),
        lambda request: Response({"items": [{"id": SECRET}, {"id": "A", "title": dump_request(request)}, {SECRET: 1}]}),
        lambda request: Response({"items": [{"id": "AC-000001", "price": {"amount": SECRET}}]}),
        lambda request: Response({"items": [{"id": "B"}], "next": f"/v1/gone?key={quote(SECRET)}"}),
        lambda request: Response(status=302, headers={"Location": f"{other_origin.url}/?leak={quote(SECRET)}"}),
        lambda request: Response(headers={f"Broken {quote(SECRET)}\r\n": "header"}),
        lambda request: Response(headers={"Content-Type": f"text/plain; charset={quote(SECRET)}"}),
        lambda request: Response({"code": 401, "message": dump_request(request)}),
        lambda request: Response({"error": dump_request(request)}, 401),
    ]


def test_a_planted_secret_is_found_in_no_log_page_response_redis_value_or_dump(
    transactional_db, acme, other_origin, settings, caplog, administrator_client, operator_api, redis_client, postgres
):
    settings.CELERY_TASK_ALWAYS_EAGER = False
    caplog.set_level(logging.DEBUG)
    acme.accounts[0].secret = SECRET
    acme.item_by_sku = dict(list(acme.item_by_sku.items())[:3])
    acme.log_in = lambda request: {"token": f"session-{MARK}"}
    acme.sessions[f"session-{MARK}"] = acme.accounts[0]
    seen = []
    for number, auth in enumerate([QUERY_AUTH, BASIC_AUTH, QUERY_LOGIN]):
        priced = ', price = "price.amount", currency = "price.currency"'
        source = add_source(acme, name=f"s{number}", keys=1, auth=auth, paging=LINKS, top=ERROR_SETTINGS, fields=priced)
        clear_interceptor(acme)
        run_sweep(source, "catalog")
        for failure in build_failure_responses(other_origin)[:: 1 if number == 0 else 3]:
            intercept_requests(acme, lambda request: request.path != "/v1/gone", failure)
            job = run_sweep(source, "catalog", restart=True)
            assert job.status != "completed"
            seen.append(administrator_client.post(get_admin_url(source, "test"), {"_confirmed": 1}).content)
            seen.append(operator_api.get("offers", {"sku": "AC-000001", "source": source.name, "refresh": 1}).content)
            seen.append(operator_api.get(f"jobs/{job.pk}/errors").content)
    form = {"source": source.pk, "ref": "not a name", "secret": SECRET}
    seen.append(administrator_client.post("/admin/sources/credential/add/", form).content)
    for model in filter(admin.site.is_registered, apps.get_models()):
        if model._meta.app_label in ("sources", "sweeps", "jobs", "core"):
            pages = map(get_admin_url, filter(None, [model, model.objects.first()]))
            seen += [administrator_client.get(page, follow=True).content for page in pages]
    seen += [operator_api.get(path).content for path in ("sources", "offers", "jobs", "/metrics")]
    redis_client.config_set("rdbcompression", "no")
    in_redis = [name + redis_client.dump(name) for name in redis_client.scan_iter()]
    dump = subprocess.run([find_program("pg_dump"), postgres.address], capture_output=True, check=True).stdout

    assert any(request.query.get("api_key") == SECRET for request in acme.log)
    assert all([b"[hidden]" in dump, b"[hidden]" in b"".join(seen), caplog.text, in_redis, not other_origin.log])
    basic = base64.b64encode(f"buyer1:{SECRET}".encode())
    for location, content in {"pages": seen, "redis": in_redis, "dump": [dump], "log": [caplog.text.encode()]}.items():
        lines = b"\n".join(content).splitlines()
        assert [line for line in lines if MARK[:10].encode() in line or basic in line] == [], location


@pytest.mark.parametrize("by", ["link", "redirect"])
@pytest.mark.parametrize("auth", [HEADER_AUTH, QUERY_AUTH, BASIC_AUTH, LOGIN_AUTH])
def test_another_origin_is_visited_only_if_allowed_and_never_with_a_key(acme, other_origin, auth, by):
    other_url = f"{other_origin.url}/v1/products" + (
        f"?api_key={acme.accounts[0].secret}" if auth == QUERY_AUTH else ""
    )
    link = edit_response(acme, lambda body: body.update(next=other_url))
    intercept_requests(
        acme,
        lambda r: r.method == "GET",
        link if by == "link" else Response(status=307, headers={"Location": other_url}),
    )

    refused = run_sweep(add_source(acme, auth=auth, paging=LINKS), "catalog")
    assert "neither the source nor in other_origins" in refused.error
    assert other_origin.log == []

    allowed = add_source(acme, auth=auth, paging=LINKS, top=f'{FAST_RETRIES}other_origins = ["{other_origin.url}"]')
    assert run_sweep(allowed, "catalog").status == "completed"
    [request] = other_origin.log
    assert request.query == {}
    assert {"X-Api-Key", "Authorization", "Cookie"} & set(request.headers) == set()


def test_an_allowed_origin_is_not_sent_a_url_that_holds_a_secret(acme, other_origin):
    other_url = f"{other_origin.url}/v1/products?was={acme.accounts[0].secret}"
    intercept_requests(acme, lambda request: True, Response(status=302, headers={"Location": other_url}))

    job = run_sweep(add_source(acme, top=f'other_origins = ["{other_origin.url}"]'), "catalog")

    assert "contains a secret" in job.error
    assert other_origin.log == []


def test_a_login_is_never_redirected(acme, other_origin):
    intercept_requests(
        acme, lambda request: True, Response(status=307, headers={"Location": f"{other_origin.url}/v1/login"})
    )

    job = run_sweep(
        add_source(acme, auth=LOGIN_AUTH, top=f'{FAST_RETRIES}other_origins = ["{other_origin.url}"]'), "catalog"
    )

    assert job.status == "failed"
    assert other_origin.log == []


def test_a_cookie_set_for_one_key_is_not_sent_with_another(acme, source):
    intercept_requests(
        acme, lambda request: True, lambda r: Response(acme.route_request(r).body, headers={"Set-Cookie": "who=me"})
    )

    assert get_error_reasons(run_sweep(source)) == []
    assert not any(request.get_cookie("who") for request in acme.log)
