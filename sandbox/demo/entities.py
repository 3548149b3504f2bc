"""A warehouse's stock list with a few bad rows, loaded, scored and linked to its makers."""

from django.core.files.base import ContentFile

from core.jobs.models import Job, Status
from core.jobs.uploads.storage import store_upload
from ingestion.entities.models import Attribute, EntityType
from ingestion.entities.services.definitions import define_type
from ingestion.entities.services.loads import start_load
from ingestion.entities.services.recomputations import start_recomputation
from sandbox.demo.context import DemoContext
from sandbox.errors import SandboxError

MAKERS = {"Voltara": "DE", "Kabelwerk Nord": "SE", "Lumen & Co": "FR", "Namib Copper": "NA"}
PRODUCT_NAMES = ("Circuit breaker", "Contactor", "Socket", "Cable gland", "Terminal block")
VALID_ROW_COUNT = 5_000
INVALID_ROWS = (
    "90001;Dimmer;on request;DE;M0",
    "90002;Junction box;3,20;EU;M1",
    "90003;;7,00;FR;M2",
    "00001;Circuit breaker, relabelled;9,99;SE;M1",
)


def run_section(demo: DemoContext) -> str:
    _define_type(
        demo, "company", "{name}", Attribute(name="name", kind="name"), Attribute(name="country", kind="country")
    )
    _define_type(
        demo,
        "stock_item",
        "{title}",
        Attribute(name="title", kind="text", required=True),
        Attribute(name="price", kind="number", match=False),
        Attribute(name="origin", kind="country"),
        Attribute(name="maker", kind="reference", to="company"),
    )
    makers = [f"M{number};{name};{country}" for number, (name, country) in enumerate(MAKERS.items())]
    _start_load(demo, "company", "makers.csv", ["Key;Name;Country", *makers])
    stock = _start_load(
        demo, "stock_item", "stock.csv", ["Key;Title;Price;Origin;Maker", *_build_valid_rows(), *INVALID_ROWS]
    )
    *_, linking = (
        start_recomputation(kind=kind, entity_type="stock_item", acting_user=demo.admin)
        for kind in ("quality_score", "assertion_backfill", "assertion_resolve")
    )
    demo.wait_until("Loading, scoring and linking a stock list", lambda: not Job.objects.get(pk=linking.pk).is_active)
    for job, expected in ((stock, Status.COMPLETED_WITH_ERRORS), (linking, Status.COMPLETED)):
        job.refresh_from_db()
        if job.status != expected:
            raise SandboxError(f"{job} ended as {job.status}. {job.error}")
    demo.next_steps.append(
        f"Download a load's bad rows, to fix and load again: {demo.build_url(stock.get_absolute_url())}"
    )
    return (
        f"Loaded {stock.rows_ok:,} stock items, kept {stock.rows_failed} bad rows with their reasons, "
        f"and linked {linking.rows_ok:,} items to their makers."
    )


def _build_valid_rows() -> list[str]:
    countries = ["", *MAKERS.values()]
    return [
        f"{number:05};{PRODUCT_NAMES[number % len(PRODUCT_NAMES)]} {number};{number % 90 + 1},50;"
        f"{countries[number % len(countries)]};M{number % len(MAKERS)}"
        for number in range(1, VALID_ROW_COUNT + 1)
    ]


def _define_type(demo: DemoContext, name: str, label: str, *attributes: Attribute) -> None:
    define_type(definition=EntityType(name=name, label=label), attributes=attributes, acting_user=demo.admin)


def _start_load(demo: DemoContext, entity_type: str, name: str, lines: list[str]) -> Job:
    upload = store_upload(file=ContentFile("\r\n".join(lines).encode(), name=name), acting_user=demo.admin)
    return start_load(entity_type=entity_type, source="warehouse", upload=upload, acting_user=demo.admin)
