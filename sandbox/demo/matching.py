"""Matches the suppliers' products, so that one product's page shows every supplier's offer."""

from core.jobs.models import Job, Status
from ingestion.entities.services.recomputations import start_recomputation
from ingestion.matching.kinds import RUN
from ingestion.matching.models import Cluster, Matcher
from sandbox.demo.context import DemoContext
from sandbox.errors import SandboxError


def run_section(demo: DemoContext) -> str:
    job = start_recomputation(kind=RUN.name, entity_type="product", acting_user=demo.admin)
    demo.wait_until("Matching products", lambda: not Job.objects.active().filter(pk=job.pk).exists())
    job.refresh_from_db()
    if job.status != Status.COMPLETED:
        raise SandboxError(f"Matching ended as {job.status}: {job.error}")

    matcher = Matcher.objects.get(entity_type__name="product")
    largest = Cluster.objects.filter(entity_type=matcher.entity_type).earliest("-size", "id")
    return (
        f"Matched {matcher.record_count:,} listings into {matcher.cluster_count:,} products, with "
        f"{matcher.review_count:,} pairs to review. One product's offers from {largest.size} suppliers: "
        f"{demo.build_url(largest.get_absolute_url())}"
    )
