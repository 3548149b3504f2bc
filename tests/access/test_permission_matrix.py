"""Tries every admin page, admin action and API route as every role."""

from functools import partial

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.auth.models import User
from django.contrib.messages import get_messages
from django.db import connection
from django.test import Client
from django.urls import reverse

from core.models import ApiToken
from core.observability.middleware import MONITORING_VIEWS
from handbook.admin.entries import EntryAdmin
from tests.access.areas.handbook import ENTRY_ACTIONS
from tests.access.expectations import ADMIN_MODELS, API_ROUTES, MONITORS, SITE_PAGES
from tests.access.roles import Role
from tests.access.routes import build_api_request, get_api_routes, iter_url_names
from tests.support.transactions import roll_back_afterwards
from tests.support.users import ApiClient, create_logged_in_client, create_user_token, make_user

STANDARD_PAGES = ("changelist", "add", "change", "history", "delete")
OBJECT_URL_NAMES = {name for name, pattern in iter_url_names() if pattern.pattern.regex.groups}
for_every_role = pytest.mark.parametrize("role", [role for role in Role if role != Role.NOBODY], ids=lambda r: r.name)


@pytest.fixture
def user(role, db):
    match role:
        case Role.ANONYMOUS:
            return None
        case Role.NO_ROLE | Role.SUPERUSER:
            return User.objects.create_user("someone", is_staff=True, is_superuser=role == Role.SUPERUSER)
    return make_user(role.name.title())


def count_written_rows():
    with connection.cursor() as cursor:
        cursor.execute("SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_user_tables")
        return cursor.fetchone()[0]


def classify_response(request, *, read_only):
    """Whether it was allowed or rejected, or else what happened instead."""
    with roll_back_afterwards():
        before = count_written_rows()
        response = request()
        wrote = count_written_rows() > before
    posted, context = response.wsgi_request.POST, getattr(response, "context_data", None) or {}
    sent_to_login = response.headers.get("Location", "").startswith(reverse("admin:login"))
    # The admin answers an action that the user is not offered with the list again, or with this message.
    action_not_offered = "action" in posted and (
        "cl" in context or "No action selected." in map(str, get_messages(response.wsgi_request))
    )
    # A read-only page of our own takes a POST as it takes a GET.
    is_display_only = read_only and response.status_code == 200 and "adminform" not in context and "verdict" in posted
    if response.status_code in (401, 403, 404) or is_display_only or sent_to_login or action_not_offered:
        return "rejected, but wrote" if wrote else "rejected"
    if wrote and response.wsgi_request.method == "GET":
        return "wrote on a GET"
    # A conflict is about the row's state, which is looked at only once the role is known to be enough.
    return "allowed" if response.status_code < 400 or response.status_code == 409 else f"status {response.status_code}"


def find_permission_mismatches(role, attempts):
    # A superuser passes every check of a role, so only what no role may do is worth trying.
    relevant_attempts = [attempt for attempt in attempts if role < Role.SUPERUSER or attempt[1] >= Role.SUPERUSER]
    results = (
        (label, min_role, classify_response(request, read_only=min_role == Role.NOBODY))
        for label, min_role, request in relevant_attempts
    )
    return "\n".join(
        f"{label}: {result}"
        for label, min_role, result in results
        if result != ("allowed" if role >= min_role else "rejected")
    )


def build_url_name(label, page):
    return f"admin:{label.replace('.', '_')}_{page}"


def get_action_names(model_admin):
    actions = [*dict(admin.site.actions), *(model_admin.actions or ())]
    return {getattr(action, "__name__", action) for action in actions}


def test_everything_that_is_served_has_a_stated_expectation(db):
    stated = {
        build_url_name(label, page)
        for label, rules in ADMIN_MODELS.items()
        for page in (*STANDARD_PAGES, *rules["pages"])
    }
    named = [name for name, _ in iter_url_names() if name and name != "api:api-root"]  # The root only answers 404.
    operations = [name for name in named if name.startswith("api:") and name not in SITE_PAGES]
    assert set(named) - set(operations) == stated | SITE_PAGES.keys()
    assert get_api_routes() == API_ROUTES.keys()
    assert len(operations) == len(API_ROUTES), "A route is hidden from the API's schema."
    assert MONITORING_VIEWS.keys() == MONITORS.keys()

    # Those without a name only redirect: to the admin, to a row's page, or to the address with its last slash.
    unnamed = {str(pattern.pattern) for name, pattern in iter_url_names() if not name}
    assert unnamed == {"", "<path:object_id>/", "(?P<url>.*)$"}

    actions = {
        model._meta.label_lower: get_action_names(admin.site.get_model_admin(model))
        for model in filter(admin.site.is_registered, apps.get_models())
    }
    assert actions == {label: set(rules["actions"]) for label, rules in ADMIN_MODELS.items()}
    assert get_action_names(EntryAdmin) == ENTRY_ACTIONS.keys()


def get_sample_row(label, page, sample_rows, user):
    rows = apps.get_model(label)._default_manager.order_by("pk")
    if rows.model is User:
        rows = rows.exclude(username="system")
    elif rows.model is ApiToken:
        create_user_token(owner := user or User.objects.get(username="decider"))
        rows = rows.filter(user=owner)
    assert rows, f"sample_rows needs a row of {label}."
    return sample_rows.by_page.get((label, page)) or rows[0]


def iter_model_requests(client, label, rules, sample_rows, user):

    def build_url(page):
        name, row = build_url_name(label, page), get_sample_row(label, page, sample_rows, user)
        query = f"?decision={sample_rows.decision}" if page == "undo" else ""
        return reverse(name, args=[row.pk] if name in OBJECT_URL_NAMES else []) + query

    for page in ("changelist", "change", "history"):
        yield f"GET {label} {page}", rules["view"], partial(client.get, build_url(page))
    yield f"POST {label} change", rules["change"], partial(client.post, build_url("change"), {"verdict": "same"})
    for page, min_role in {"add": rules["add"], "delete": rules["delete"], **rules["pages"]}.items():
        yield f"GET {label} {page}", min_role, partial(client.get, build_url(page))
        yield f"POST {label} {page}", min_role, partial(client.post, build_url(page), {"_confirmed": "1"})
    for action, min_role in rules["actions"].items():
        form = {"action": action, "index": 0, ACTION_CHECKBOX_NAME: get_sample_row(label, action, sample_rows, user).pk}
        yield f"{label}: {action}", min_role, partial(post_action, client, build_url("changelist"), form)


def iter_entry_posts(client):
    for name, (url, min_role) in SITE_PAGES.items():
        if name.startswith("lists:"):
            yield f"POST {name}", min_role, partial(client.post, url, {"_confirmed": "1"})
    for action, min_role in ENTRY_ACTIONS.items():
        form = {"action": action, "index": 0, ACTION_CHECKBOX_NAME: "city:5"}
        yield f"entries: {action}", min_role, partial(post_action, client, SITE_PAGES["lists:entries"][0], form)


def post_action(client, url, form):
    client.cookies.pop("messages", None)
    return client.post(url, form | {"_confirmed": "1"})


@for_every_role
def test_the_admin_lets_each_role_do_exactly_what_is_stated(role, user, sample_rows):
    client = create_logged_in_client(user) if user else Client()
    client.raise_request_exception = False
    attempts = [
        attempt
        for label, rules in ADMIN_MODELS.items()
        for attempt in iter_model_requests(client, label, rules, sample_rows, user)
    ]
    attempts += iter_entry_posts(client)
    attempts += [
        (
            name,
            min_role,
            partial(client.post if name == "admin:logout" else client.get, url.format(**vars(sample_rows))),
        )
        for name, (url, min_role) in sorted(SITE_PAGES.items(), key=lambda page: page[0] == "admin:logout")
    ]

    assert not (mismatches := find_permission_mismatches(role, attempts)), mismatches


@for_every_role
def test_the_api_lets_each_role_do_exactly_what_is_stated(role, user, sample_rows, kafka):
    client = ApiClient(user and create_user_token(user))
    client.raise_request_exception = False
    attempts = [(path, min_role, partial(client.get, path)) for path, min_role in MONITORS.items()]
    attempts += [
        (route, min_role, build_api_request(client, route, body, sample_rows))
        for route, (min_role, body) in API_ROUTES.items()
    ]

    assert not (mismatches := find_permission_mismatches(role, attempts)), mismatches


def test_an_admin_session_does_not_open_the_api(administrator_client):
    assert administrator_client.get("/api/v1/jobs").status_code == 401
