"""Sweeps five simulated suppliers into product records, and leaves a source in each registry status."""

from django.urls import reverse

from core.jobs.models import Job
from ingestion.entities.models import Attribute, EntityType
from ingestion.entities.services.definitions import define_type
from ingestion.sweeps.connector_config import configure_source
from ingestion.sweeps.models import Offer
from ingestion.sweeps.services.sweeps import start_sweep
from sandbox.demo.context import DemoContext
from sandbox.suppliers import SIMULATORS, Acme, Etm, Simulator
from sandbox.suppliers.registration import add_credential, register_source
from sandbox.suppliers.server import Response
from sources import services
from sources.models import Source

# At the preset's limit of 1 request per second, the stock feed alone would take four minutes.
FAST_ETM_SETTINGS = 'limits.key = "500/s"\ncatalog.paging.poll_seconds = 0.1\n'


def run_section(demo: DemoContext) -> str:
    product = define_type(
        definition=EntityType(name="product", label="{title}", unique_sources=True),
        attributes=[
            Attribute(name="title", kind="text", required=True),
            Attribute(name="brand", kind="name"),
            Attribute(name="mpn", kind="identifier"),
        ],
        acting_user=demo.admin,
    )
    suppliers = [demo.enter_context(simulator(keys=3)) for simulator in SIMULATORS.values()]
    sweeps = [job for supplier in suppliers for job in _start_sweeps(demo, supplier, product)]
    sweeps += _add_sources_in_other_statuses(demo)
    sweep_jobs = Job.objects.filter(pk__in=[job.pk for job in sweeps])
    demo.wait_for_count("Sweeping suppliers", lambda: len(sweeps) - sweep_jobs.active().count(), total=len(sweeps))
    loads = Job.objects.active().filter(params__entity_type=product.name)
    demo.wait_until("Loading their catalogs", lambda: not loads.exists())

    link = demo.build_url(reverse("admin:sources_source_changelist"))
    statuses = Source.objects.order_by().values("registry_status").distinct().count()
    offers = Offer.objects.count()
    return f"Swept {offers:,} offers from {len(suppliers)} suppliers. Sources in {statuses} statuses: {link}"


def _start_sweeps(demo: DemoContext, supplier: Simulator, product: EntityType) -> list[Job]:
    settings = supplier.settings
    if isinstance(supplier, Etm):
        supplier.key_limit, settings = (500, 1.0), settings + FAST_ETM_SETTINGS
    source = register_source(supplier, demo.admin, settings=settings, entity_type=product, keys=2)
    _enable_source(demo, source)
    jobs = [start_sweep(source_name=source.name, restart=True, acting_user=demo.admin)]
    if isinstance(supplier, Acme):
        supplier.accounts[2].discount_percent = 15
        add_credential(source, supplier.accounts[2], demo.admin, customer="northwind")
        jobs.append(start_sweep(source_name=source.name, customer="northwind", acting_user=demo.admin))
    return jobs


def _add_sources_in_other_statuses(demo: DemoContext) -> list[Job]:
    flaky, locked, idle = (demo.enter_context(Acme(products=20, keys=1)) for _ in range(3))
    flaky.intercept = lambda request: Response(b"<h1>Back soon</h1>", headers={"Content-Type": "text/html"})
    locked.accounts[0].revoked = True
    sources = [
        register_source(flaky, demo.admin, name="flaky-wholesale", settings=f"limits.attempts = 1\n{flaky.settings}"),
        register_source(locked, demo.admin, name="lapsed-contract"),
    ]
    register_source(idle, demo.admin, name="new-supplier")
    retired = register_source(idle, demo.admin, name="retired-supplier")
    if not retired.disabled_at:
        services.disable_source(source_id=retired.pk, acting_user=demo.admin, reason="We no longer buy from them.")
    if not Source.objects.filter(name="edi-partner").exists():
        partner = Source(name="edi-partner", platform="edifact", base_url=idle.url)
        configure_source(source=partner, text="", acting_user=demo.admin)
    for source in sources:
        _enable_source(demo, source)
    return [start_sweep(source_name=source.name, acting_user=demo.admin) for source in sources]


def _enable_source(demo: DemoContext, source: Source) -> None:
    """Enable `source` if a user disabled it after an earlier demo run."""
    if source.disabled_at:
        services.enable_source(source_id=source.pk, acting_user=demo.admin)
