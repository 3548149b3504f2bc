"""Minimum roles and sample rows for sources, sweeps and schedules."""

from django_celery_beat.models import IntervalSchedule, PeriodicTask

from core.accounts.roles import get_system_user
from sources.services import disable_source
from tests.access.roles import ADMINISTRATOR, OPERATOR, VIEWER, expect_access
from tests.sweeps.helpers import add_source, run_sweep

ADMIN_MODELS = {
    "django_celery_beat.periodictask": expect_access(edit=ADMINISTRATOR, delete=ADMINISTRATOR),
    "waffle.switch": expect_access(edit=ADMINISTRATOR),
    "sources.credential": expect_access(edit=ADMINISTRATOR),
    "sources.source": expect_access(
        edit=ADMINISTRATOR,
        pages={
            "test": OPERATOR,
            "sweep": OPERATOR,
            "schedule": ADMINISTRATOR,
            "disable": ADMINISTRATOR,
            "enable": ADMINISTRATOR,
        },
        actions={
            "sweep_selected": OPERATOR,
            **dict.fromkeys(("disable_selected", "enable_selected", "backfill_selected"), ADMINISTRATOR),
        },
    ),
    "sources.statuschange": expect_access(),
    "sweeps.helddelisting": expect_access(pages={"approve": ADMINISTRATOR, "reject": ADMINISTRATOR}),
    "sweeps.offer": expect_access(),
    "sweeps.transportentry": expect_access(),
}

API_ROUTES = {
    "GET sources": (VIEWER, None),
    "POST sources/{name}/sweeps": (OPERATOR, {}),
    "GET offers": (VIEWER, None),
}


def create_sample_rows(rows):
    PeriodicTask.objects.create(name="drill", interval=IntervalSchedule.objects.create(every=1, period="days"))
    source = add_source(rows.supplier)
    run_sweep(source)
    source.held_delistings.create(cutoff=source.seeded_at, unlisted_count=3, listed_count=3)
    disabled = add_source(rows.supplier, name="retired")
    disable_source(source_id=disabled.pk, acting_user=get_system_user(), reason="Retired.")
    rows.path_parameters["sources/"] = {"name": source.name}
    rows.by_page["sources.source", "enable"] = disabled
