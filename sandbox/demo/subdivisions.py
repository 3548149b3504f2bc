"""A user-defined list: the ISO 3166-2 subdivisions, with their hierarchy, loaded from a file."""

import orjson
import pycountry
from django.core.files.base import ContentFile

from core.jobs.models import Job, Status
from core.jobs.uploads.storage import store_upload
from core.tables.options import ReadOptions
from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import parse_toml
from handbook.models import Entry
from handbook.services.definitions import define_list
from handbook.services.loads import start_load
from sandbox.demo.context import DemoContext
from sandbox.errors import SandboxError

DEFINITION = parse_toml("""
name = "subdivision"
title = "ISO 3166-2 subdivisions"
key = ["code"]
group_by = "country_id"

[fields]
code = { kind = "identifier", required = true, pattern = "[A-Z]{2}-[A-Z0-9]{1,3}" }
name = { kind = "text", required = true }
category = { kind = "text" }
parent = { kind = "reference", to = "subdivision" }
country_id = { kind = "reference", to = "country" }
""")


def run_section(demo: DemoContext) -> str:
    if DEFINITION.name not in get_catalog():
        define_list(definition=DEFINITION, acting_user=demo.admin)
    rows = _build_rows()
    upload = store_upload(file=ContentFile(orjson.dumps(rows), name="subdivisions.json"), acting_user=demo.admin)
    job = start_load(list_name=DEFINITION.name, upload=upload, options=ReadOptions(), acting_user=demo.admin)
    demo.wait_until("Loading a list of your own", lambda: not Job.objects.get(pk=job.pk).is_active)
    job.refresh_from_db()
    if job.status != Status.COMPLETED:
        raise SandboxError(f"{job} ended as {job.status}. {job.error}")
    demo.next_steps.append(f"Add a list of your own: {demo.build_url('/admin/handbook/referencelist/add/')}")
    return (
        f"A user-defined list: {job.rows_ok:,} ISO 3166-2 subdivisions from a file, "
        f"{sum(bool(row['parent']) for row in rows):,} of them with a parent."
    )


def _build_rows() -> list[dict[str, str | None]]:
    id_by_alpha2 = {
        entry.published_state["alpha2"]: entry.external_id for entry in Entry.objects.filter(type="country")
    }
    return [
        {
            "code": subdivision.code,
            "name": subdivision.name,
            "category": subdivision.type,
            "parent": subdivision.parent_code,
            "country_id": id_by_alpha2.get(subdivision.country_code),
        }
        for subdivision in pycountry.subdivisions
    ]
