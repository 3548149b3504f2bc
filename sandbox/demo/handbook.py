"""The handbook section: a bootstrap, silent changes at the source, and the reconciliation that finds them."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import httpx
import orjson
from confluent_kafka import Producer
from django.conf import settings
from django.db.models import Count, Sum

from core.web.admin.base import get_admin_url
from handbook.definitions.catalog import get_catalog
from handbook.models import Entry, ResyncRun
from handbook.models.states import Mode, Recommendation, Resolution, RunStatus, TwinReason
from handbook.monitoring.status import get_consumer_status, get_open_dead_letters, get_unpublished_changes
from handbook.services import review, runs
from sandbox.demo.context import DemoContext
from sandbox.errors import SandboxError
from sandbox.services.base import get_persistent_port
from sandbox.upstream.lists import load_lists
from sandbox.upstream.server import serve_upstream
from sandbox.upstream.source import TOPIC_PREFIX, TalentHandbook

DROPPED, RENAMED, REKEYED = 120, 40, 15
QUIET_SECONDS = 3
# What fits in librdkafka's in-memory cluster.
MAX_IN_MEMORY_CITIES = 15_000
MALFORMED_CITY = {"id": "atlantis", "name": "Atlantis", "country_id": "85", "latitude": "under the sea"}


def run_section(demo: DemoContext) -> str:
    source = TalentHandbook(load_lists())
    if not demo.has_real_kafka:
        source.lists["city"] = dict(itertools.islice(source.lists["city"].items(), MAX_IN_MEMORY_CITIES))
    brokers = settings.KAFKA["bootstrap.servers"]
    sync_url = demo.enter_context(
        serve_upstream(source, brokers, port=get_persistent_port(demo.directory / "upstream-port"))
    )

    demo.wait_until("Starting the consumer", lambda: get_consumer_status(get_catalog()).caught_up_since)
    for earlier in ResyncRun.objects.active().filter(types__overlap=list(source.count_rows())):
        runs.cancel_run(run_id=earlier.pk, acting_user=demo.admin, reason="The demo was started again.")
    if not ResyncRun.objects.filter(mode=Mode.BOOTSTRAP, status=RunStatus.COMPLETED).exists():
        _run_resync(demo, source, sync_url, Mode.BOOTSTRAP, expected_status=RunStatus.COMPLETED)

    # Replay the drift of earlier demo runs and apply one more, so that there are always candidates to review.
    for seed in range(ResyncRun.objects.filter(mode=Mode.RECONCILIATION).count() + 1):
        source.apply_drift(seed=seed, drop=DROPPED, rename=RENAMED, rekey=REKEYED)
    if not get_open_dead_letters().exists():
        _send_malformed_city(brokers)
        # If it were consumed inside the window, it would count as one city more than the source's count.
        demo.wait_until("Rejecting a malformed event", lambda: get_open_dead_letters().exists())
    run = _run_resync(demo, source, sync_url, Mode.RECONCILIATION, expected_status=RunStatus.AWAITING_REVIEW)
    replacement = _replace_first_twin(demo, run)
    demo.wait_until("Publishing the changes", lambda: not get_unpublished_changes().exists())

    demo.next_steps.append(f"Have the source send everything again: curl -X POST {sync_url}")
    demo.report_url = demo.build_url(get_admin_url(run))
    counts = source.count_rows()
    candidates = run.candidates.aggregate(all=Count("pk"), twins=Count("twin"))
    return (
        f"Handbook: {counts['country']} countries, {counts['region']:,} regions, {counts['city']:,} cities, "
        f"{counts['currency']} currencies and {counts['language']:,} languages, replicated through Kafka.\n"
        f"  The source silently dropped {DROPPED} cities, renamed {RENAMED} and re-keyed {REKEYED}.\n"
        f"  The reconciliation found {candidates['all']} entries missing, {candidates['twins']} of them with a twin. "
        f"Dead letters: {get_open_dead_letters().count()}.{replacement}"
    )


def _replace_first_twin(demo: DemoContext, run: ResyncRun) -> str:
    """Replace one re-keyed city with its twin, and return a line of the summary. The others stay for the review."""
    twins = run.candidates.filter(recommendation=Recommendation.ARCHIVE, twin_reason=TwinReason.SAME_NAME)
    candidate = twins.order_by("pk").first()
    if candidate is None or get_catalog()[candidate.type].definition.approval_threshold:
        return ""
    review.decide_candidates(
        run_id=run.pk,
        selection=twins.filter(pk=candidate.pk),
        resolution=Resolution.ARCHIVED,
        replace_with_twin=True,
        reason="The source gave it a new id.",
        acting_user=demo.admin,
    )
    entry = Entry.objects.get(pk=candidate.entry_id)
    demo.next_steps.append(f"See an entry that was replaced: {demo.build_url(entry.get_absolute_url())}")
    return f"\n  {entry} is archived, and published with replaced_by {entry.published_state['replaced_by']}."


def _run_resync(
    demo: DemoContext, source: TalentHandbook, sync_url: str, mode: Mode, *, expected_status: RunStatus
) -> ResyncRun:
    """Do an operator's steps: start a run, record the source's counts, and ask the source to send everything."""
    counts = source.count_rows()
    run = runs.start_run(mode=mode, types=list(counts), quiet_seconds=QUIET_SECONDS, acting_user=demo.admin)
    runs.record_reemission(run_id=run.pk, counts=counts, acting_user=demo.admin)

    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(httpx.post, sync_url, timeout=None, trust_env=False)

        def count_received_entries() -> int:
            if request.done():
                request.result().raise_for_status()
            return int(run.progress.aggregate(seen=Sum("seen"))["seen"])

        demo.wait_for_count(
            f"{mode.label}: receiving {sum(counts.values()):,} entries",
            count_received_entries,
            total=sum(counts.values()),
        )
    running = ResyncRun.objects.filter(pk=run.pk, status=RunStatus.RUNNING)
    demo.wait_until(f"{mode.label}: waiting for quiet", lambda: not running.exists())
    run.refresh_from_db()
    if run.status != expected_status:
        raise SandboxError(f"{run} ended as {run.status}. {run.failure}")
    if run.status == RunStatus.AWAITING_REVIEW:
        # The re-keyed cities are new ids, so only a count from after their arrival is evidence.
        runs.record_reemission(run_id=run.pk, counts=source.count_rows(), acting_user=demo.admin)
    return run


def _send_malformed_city(brokers: str) -> None:
    producer = Producer({"bootstrap.servers": brokers, "log_level": 3})
    producer.produce(f"{TOPIC_PREFIX}city", orjson.dumps(MALFORMED_CITY), MALFORMED_CITY["id"])
    producer.flush()
