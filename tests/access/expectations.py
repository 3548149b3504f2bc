"""The minimum role for each page, action and route. One that no module of `areas` lists fails the tests."""

from tests.access.areas import accounts, entities, handbook, matching, snapshots, sweeps
from tests.access.roles import ANYONE, LOGGED_IN, NOBODY, VIEWER

# In the order in which their sample rows are created.
AREAS = (accounts, handbook, entities, snapshots, sweeps, matching)
ADMIN_MODELS = {label: rules for area in AREAS for label, rules in area.ADMIN_MODELS.items()}
# Each route's role, and a valid body where it needs one.
API_ROUTES = {route: rules for area in AREAS for route, rules in area.API_ROUTES.items()}

# What belongs to no model: the URL's name, an address that reaches it, and the role.
SITE_PAGES = {
    "admin:login": ("/admin/login/", ANYONE),
    # Not found until a provider is configured. tests/core/test_single_sign_on.py covers them with one.
    "admin:oidc_login": ("/admin/oidc/login/", NOBODY),
    "admin:oidc_callback": ("/admin/oidc/callback/", NOBODY),
    "admin:logout": ("/admin/logout/", ANYONE),
    "admin:index": ("/admin/", LOGGED_IN),
    "admin:password_change": ("/admin/password_change/", LOGGED_IN),
    "admin:password_change_done": ("/admin/password_change/done/", LOGGED_IN),
    "admin:jsi18n": ("/admin/jsi18n/", LOGGED_IN),
    "admin:search": ("/admin/search/?s=city", LOGGED_IN),
    "admin:app_list": ("/admin/handbook/", VIEWER),
    "admin:autocomplete": ("/admin/autocomplete/?app_label=sources&model_name=credential&field_name=source", VIEWER),
    "admin:view_on_site": ("/admin/r/{job_content_type}/{job}/", LOGGED_IN),
    "api:openapi-view": ("/api/v1/docs", VIEWER),
    "api:openapi-json": ("/api/v1/openapi.json", VIEWER),
    **handbook.SITE_PAGES,
}

MONITORS = {"/healthz": ANYONE, "/readyz": ANYONE, "/metrics": VIEWER}
