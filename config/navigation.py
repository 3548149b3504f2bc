"""The admin's sidebar, in the order of the work rather than of the apps."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import escape

from core.accounts.roles import Permission
from core.web.admin.base import get_admin_url
from handbook.definitions.catalog import get_catalog

LISTS_SECTION = "Reference lists"
# The page Lists has the rest.
MAX_LIST_ITEM_COUNT = 30
# Each item is a model's label or a URL's name, its title and its icon.
SECTIONS = {
    "Resync": [
        ("handbook.ResyncRun", "Runs", "sync"),
        ("handbook.Candidate", "Candidates", "rule"),
        ("lists:deletes", "Deletes", "delete"),
        ("handbook.Approval", "Approvals", "how_to_reg"),
        ("handbook.Conflict", "Conflicts", "difference"),
        ("handbook.DeadLetter", "Dead letters", "report"),
        ("handbook.WaitingEvent", "Waiting rows", "hourglass_empty"),
    ],
    LISTS_SECTION: [
        ("handbook.ReferenceList", "Lists", "list_alt"),
    ],
    "Suppliers": [
        ("sources.Source", "Sources", "storefront"),
        ("sources.Credential", "Keys", "key"),
        ("sweeps.Offer", "Offers", "sell"),
        ("sweeps.HeldDelisting", "Held delistings", "pause_circle"),
        ("sources.StatusChange", "Status changes", "history"),
        ("sweeps.TransportEntry", "Transport log", "swap_horiz"),
    ],
    "Records": [
        ("entities.EntityType", "Entity types", "category"),
        ("entities.Record", "Records", "table_rows"),
        ("entities.RecordSource", "Record sources", "input"),
        ("entities.Assertion", "Assertions", "link"),
    ],
    "Matching": [
        ("matching.Matcher", "Matched types", "join_inner"),
        ("matching.Cluster", "Clusters", "workspaces"),
        ("matching.Review", "Review queue", "compare"),
        ("matching.Decision", "Match decisions", "gavel"),
    ],
    "Operations": [
        ("jobs.Job", "Jobs", "work_history"),
        ("snapshots.Delivery", "Snapshots", "photo_camera"),
        ("core.Alert", "Alerts", "notifications"),
        ("core.AuditEvent", "Audit trail", "receipt_long"),
    ],
    "Settings": [
        ("auth.User", "Users", "group"),
        ("core.ApiToken", "API tokens", "vpn_key"),
        ("django_celery_beat.PeriodicTask", "Schedules", "schedule"),
        ("waffle.Switch", "Flags", "toggle_on"),
    ],
}


def build_sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    home = {"items": [{"title": "Home", "icon": "home", "link": reverse("admin:index")}]}
    items_by_section = {
        title: [
            {"title": item_title, "icon": icon, "link": url}
            for target, item_title, icon in items
            if (url := _get_visible_url(request, target))
        ]
        for title, items in SECTIONS.items()
    }
    if list_items := items_by_section[LISTS_SECTION]:
        list_items += _build_list_items(request)
    return [
        home,
        *({"title": title, "collapsible": True, "items": items} for title, items in items_by_section.items() if items),
    ]


def _get_visible_url(request: HttpRequest, target: str) -> str | None:
    """None if the user may not open the page."""
    if ":" in target:
        return reverse(target) if request.user.has_perm(Permission.VIEW) else None
    model = apps.get_model(target)
    return get_admin_url(model) if admin.site.get_model_admin(model).has_view_permission(request) else None


def _build_list_items(request: HttpRequest) -> list[dict[str, Any]]:
    open_name = request.resolver_match and request.resolver_match.kwargs.get("list_name")
    return [
        {
            # Unfold's template marks a title as safe.
            "title": escape(schema.title),
            "icon": "table",
            "link": reverse("lists:entries", args=[schema.name]),
            "active": schema.name == open_name,
        }
        for index, schema in enumerate(get_catalog().enabled_lists)
        if index < MAX_LIST_ITEM_COUNT or schema.name == open_name
    ]
