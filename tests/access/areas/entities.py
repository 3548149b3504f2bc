"""Minimum roles and sample rows for jobs and entities."""

from django.contrib.contenttypes.models import ContentType

from core.jobs.models import Job
from tests.access.roles import ADMINISTRATOR, OPERATOR, VIEWER, expect_access
from tests.entities.support import define_entity_type, load_file, run_recomputation

JOB_PAGES = {"load_file": OPERATOR, "recompute": OPERATOR, "download": VIEWER}


ADMIN_MODELS = {
    "jobs.job": expect_access(
        change=OPERATOR, pages={"errors": VIEWER}, actions={"cancel": OPERATOR, "retry": OPERATOR}
    ),
    "entities.assertion": expect_access(actions={"withdraw_selected": OPERATOR}),
    "entities.entitytype": expect_access(edit=ADMINISTRATOR, delete=ADMINISTRATOR, pages=JOB_PAGES),
    "entities.record": expect_access(pages=JOB_PAGES),
    "entities.recordsource": expect_access(pages={**JOB_PAGES, "remove": ADMINISTRATOR}),
}

API_ROUTES = {
    "GET jobs": (VIEWER, None),
    "POST jobs": (OPERATOR, {"kind": "quality_score"}),
    "GET jobs/{job_id}": (VIEWER, None),
    "GET jobs/{job_id}/errors": (VIEWER, None),
    "POST jobs/{job_id}/cancel": (OPERATOR, {}),
    "POST jobs/{job_id}/retry": (OPERATOR, {}),
}


def create_sample_rows(rows):
    define_entity_type("part", title="text", maker={"kind": "reference", "to": "company"})
    rows.job = load_file("key,title,maker\n1,Lamp,acme\n", "part").pk
    run_recomputation("assertion_backfill", "part")
    rows.job_content_type = ContentType.objects.get_for_model(Job).pk
    rows.path_parameters["jobs"] = {"job_id": rows.job}
    rows.by_page["entities.entitytype", "delete"] = define_entity_type("unused", title="text")
