"""Minimum roles and sample rows for the handbook."""

from handbook.definitions.format import dump_definition, load_built_in_definitions
from handbook.models import Approval, Candidate, DeadLetter
from handbook.models.states import Resolution
from handbook.services import review
from tests.access.roles import ADMINISTRATOR, NOBODY, OPERATOR, VIEWER, expect_access
from tests.handbook.support import (
    deliver_messages,
    make_cities,
    make_city,
    make_country,
    make_currency,
    make_message,
    make_region,
    make_tombstone,
    run_reconciliation,
)

RUNS = "admin/handbook/resync-runs"
DEAD_LETTERS = "admin/handbook/dead-letters"
APPROVALS = "admin/handbook/approvals"
CONFLICTS = "admin/handbook/conflicts"
DELETES = "admin/handbook/deletes"
LISTS = "admin/handbook/lists"

# The pages under /admin/handbook/ that belong to no registered model: the URL's name, an address, and the role.
SITE_PAGES = {
    "lists:deletes": ("/admin/handbook/deletes/", VIEWER),
    "lists:entries": ("/admin/handbook/city/", VIEWER),
    "lists:download": ("/admin/handbook/city/download.csv", VIEWER),
    "lists:entry": ("/admin/handbook/city/5/change/", VIEWER),
    "lists:load": ("/admin/handbook/city/load/", ADMINISTRATOR),
    "lists:source": ("/admin/handbook/city/source/", VIEWER),
    "lists:pull": ("/admin/handbook/city/pull/", OPERATOR),
    "lists:secret": ("/admin/handbook/city/secret/", ADMINISTRATOR),
    "lists:schedule": ("/admin/handbook/city/schedule/", ADMINISTRATOR),
    "lists:unschedule": ("/admin/handbook/city/unschedule/", ADMINISTRATOR),
    "lists:archive": ("/admin/handbook/city/5/archive/", ADMINISTRATOR),
    "lists:restore": ("/admin/handbook/city/5/restore/", ADMINISTRATOR),
}
ENTRY_ACTIONS = dict.fromkeys(("archive_selected", "restore_selected"), ADMINISTRATOR)

ADMIN_MODELS = {
    "handbook.approval": expect_access(pages=dict.fromkeys(("approve", "reject"), ADMINISTRATOR)),
    "handbook.referencelist": expect_access(
        edit=ADMINISTRATOR, change=NOBODY, pages={"edit": ADMINISTRATOR, "download": VIEWER}
    ),
    "handbook.candidate": expect_access(
        pages={
            "download_group": VIEWER,
            **dict.fromkeys(("archive_group", "replace_group", "keep_group", "undo"), ADMINISTRATOR),
        },
        actions={"download": VIEWER, **dict.fromkeys(("archive", "replace", "keep"), ADMINISTRATOR)},
    ),
    "handbook.conflict": expect_access(
        pages=dict.fromkeys(("accept", "dismiss"), ADMINISTRATOR),
        actions=dict.fromkeys(("accept_selected", "dismiss_selected"), ADMINISTRATOR),
    ),
    "handbook.deadletter": expect_access(
        pages={"replay": OPERATOR, "discard": OPERATOR},
        actions={"replay_selected": OPERATOR, "discard_selected": OPERATOR},
    ),
    "handbook.resyncrun": expect_access(pages=dict.fromkeys(("start", "reemission", "close", "cancel"), OPERATOR)),
    "handbook.waitingevent": expect_access(actions={"discard": OPERATOR}),
}

API_ROUTES = {
    "GET changes/{type}": (VIEWER, None),
    "GET exports/{type}.{format}": (VIEWER, None),
    "GET handbook/{type}": (VIEWER, None),
    "GET handbook/{type}/{id}": (VIEWER, None),
    "POST internal/handbook/{type}/resolve": (VIEWER, {"ids": ["1"]}),
    "GET admin/handbook/sync-state": (VIEWER, None),
    "POST admin/handbook/{type}/{id}/archive": (ADMINISTRATOR, {}),
    "POST admin/handbook/{type}/{id}/restore": (ADMINISTRATOR, {}),
    f"GET {LISTS}/{{name}}/source": (VIEWER, None),
    f"POST {LISTS}/{{name}}/pull": (OPERATOR, None),
    f"PUT {LISTS}/{{name}}/secret": (ADMINISTRATOR, {"secret": ""}),
    f"PUT {LISTS}/{{name}}/schedule": (ADMINISTRATOR, {"every": 1}),
    f"DELETE {LISTS}/{{name}}/schedule": (ADMINISTRATOR, None),
    f"GET {RUNS}": (VIEWER, None),
    f"POST {RUNS}": (OPERATOR, {"mode": "reconciliation"}),
    f"GET {RUNS}/{{id}}": (VIEWER, None),
    f"POST {RUNS}/{{id}}/reemission": (OPERATOR, {}),
    f"POST {RUNS}/{{id}}/close": (OPERATOR, {}),
    f"POST {RUNS}/{{id}}/cancel": (OPERATOR, {}),
    f"GET {RUNS}/{{id}}/candidates": (VIEWER, None),
    f"GET {RUNS}/{{id}}/groups": (VIEWER, None),
    f"POST {RUNS}/{{id}}/decisions": (ADMINISTRATOR, {"resolution": "kept", "filter": {}}),
    f"POST {RUNS}/{{id}}/decisions/{{decision_id}}/undo": (ADMINISTRATOR, {}),
    f"GET {DEAD_LETTERS}": (VIEWER, None),
    f"GET {DEAD_LETTERS}/{{id}}": (VIEWER, None),
    f"POST {DEAD_LETTERS}/replay": (OPERATOR, {"filter": {}}),
    f"POST {DEAD_LETTERS}/discard": (OPERATOR, {"filter": {}}),
    f"GET {APPROVALS}": (VIEWER, None),
    f"GET {APPROVALS}/{{id}}": (VIEWER, None),
    f"POST {APPROVALS}/{{id}}/approve": (ADMINISTRATOR, {}),
    f"POST {APPROVALS}/{{id}}/reject": (ADMINISTRATOR, {}),
    f"GET {CONFLICTS}": (VIEWER, None),
    f"POST {CONFLICTS}/accept": (ADMINISTRATOR, {"filter": {}}),
    f"POST {CONFLICTS}/dismiss": (ADMINISTRATOR, {"filter": {}}),
    f"GET {DELETES}": (VIEWER, None),
    f"GET {DELETES}/groups": (VIEWER, None),
    f"POST {DELETES}/decisions": (ADMINISTRATOR, {"resolution": "kept", "filter": {}}),
    f"POST {DELETES}/decisions/{{decision_id}}/undo": (ADMINISTRATOR, {}),
    f"GET {LISTS}": (VIEWER, None),
    f"GET {LISTS}/{{name}}": (VIEWER, None),
    f"PUT {LISTS}/{{name}}": (ADMINISTRATOR, dump_definition(load_built_in_definitions()["currency"])),
    f"POST {LISTS}/{{name}}/reset-versions": (ADMINISTRATOR, {}),
}


def create_sample_rows(rows):
    run, decision = _start_review(rows.decider)
    rows.run, rows.decision = run.pk, decision.pk
    rows.path_parameters["admin/handbook/resync-runs"] = {"id": run.pk, "decision_id": decision.pk}
    rows.path_parameters["admin/handbook/dead-letters"] = {"id": DeadLetter.objects.get().pk}
    rows.path_parameters[DELETES] = {"decision_id": _decide_delete(rows.decider).pk}
    approval = Approval.objects.create(
        kind="entries", entry_keys=["city:7"], requested_by=rows.decider, requested_at=decision.made_at
    )
    rows.path_parameters[APPROVALS] = {"id": approval.pk}
    rows.path_parameters[LISTS] = {"name": "currency"}
    deliver_messages(make_currency("840", "USD", version=5), make_currency("840", "USN", version=1))
    rows.path_parameters[""] = {"type": "city", "id": "5", "format": "csv"}


def _start_review(decider):
    others = [
        make_country(),
        make_city("berlin", region=make_region()),
        make_currency("978", "EUR"),
        make_message("language", {"id": "de", "name": "German", "code": "de"}),
    ]
    deliver_messages(
        *others, *make_cities(range(40)), make_city("early", country_id="404"), make_message("city", {"id": "nameless"})
    )
    run = run_reconciliation(
        make_country(), *make_cities(range(2, 40)), make_city("berlin", region=make_region()), types=["city"], city=39
    )
    decision, _ = review.decide_candidates(
        run_id=run.pk,
        selection=run.candidates.filter(external_id="0"),
        resolution=Resolution.ARCHIVED,
        acting_user=decider,
    )
    return run, decision


def _decide_delete(decider):
    deliver_messages(make_currency("276", "DEM"), make_tombstone("currency", "276"))
    decision, _ = review.decide_candidates(
        run_id=None, selection=Candidate.objects.all(), resolution=Resolution.ARCHIVED, acting_user=decider
    )
    return decision
