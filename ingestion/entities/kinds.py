"""The kinds of job that load and maintain entities."""

from django.urls import reverse

from core.accounts.roles import Permission
from core.jobs.models import Job, JobQuerySet
from core.jobs.registry import Kind, register, register_steps
from ingestion.entities.models import EntityType

register_steps(
    "entities",
    ingest="ingestion.entities.jobs.loading.ingest_file",
    update="ingestion.entities.jobs.loading.update_from_file",
    remove="ingestion.entities.jobs.removal.remove_source",
    plan_quality="ingestion.entities.jobs.quality.plan_quality",
    score_quality="ingestion.entities.jobs.quality.score_quality",
    plan_labels="ingestion.entities.jobs.labels.plan_labels",
    rebuild_labels="ingestion.entities.jobs.labels.rebuild_labels",
    plan_assertion_backfill="ingestion.entities.jobs.assertions.plan_backfill",
    backfill_assertions="ingestion.entities.jobs.assertions.backfill_assertions",
    plan_assertion_resolution="ingestion.entities.jobs.assertions.plan_resolution",
    resolve_assertions="ingestion.entities.jobs.assertions.resolve_assertions",
)

RECOMPUTATIONS: dict[str, Kind] = {}


def register_recomputation(name: str, label: str, step: str) -> Kind:
    """Register a kind whose first step takes `entity_type`: a type's name, or None for all of them."""
    RECOMPUTATIONS[name] = register(Kind(name=name, label=label, step=step))
    return RECOMPUTATIONS[name]


def _build_fix_url(job: Job) -> str:
    return f"{reverse('admin:entities_record_load_file')}?fix={job.pk}"


INGEST = register(
    Kind(
        name="entity_ingest",
        label="Load records",
        step="entities:ingest",
        overwrites=True,
        build_fix_url=_build_fix_url,
    )
)
UPDATE = register(
    Kind(
        name="entity_update",
        label="Update records",
        step="entities:update",
        overwrites=True,
        build_fix_url=_build_fix_url,
    )
)
REMOVE = register(
    Kind(
        name="entity_remove",
        label="Remove a source's records",
        step="entities:remove",
        permission=Permission.ADMINISTER,
        overwrites=True,
    )
)
register_recomputation("quality_score", "Score quality", "entities:plan_quality")
LABELS = register_recomputation("label_recompute", "Rebuild labels", "entities:plan_labels")
register_recomputation("assertion_backfill", "Derive assertions", "entities:plan_assertion_backfill")
register_recomputation("assertion_resolve", "Resolve assertions", "entities:plan_assertion_resolution")


def get_active_loads(entity_type: EntityType | str | None = None) -> JobQuerySet:
    """Queued and running jobs that will change the records of this type, or of any."""
    jobs = (
        Job.objects.active()
        .filter(kind__in=[INGEST.name, UPDATE.name, REMOVE.name])
        .exclude(params__contains={"dry_run": True})
    )
    return jobs.filter(params__entity_type=str(entity_type)) if entity_type else jobs
