"""Requests that a user waits for: testing a source, and refreshing one SKU."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import RateLimited, Refused
from ingestion.sweeps.connector_config import get_connector
from ingestion.sweeps.connectors.base import Observation, Page, UnreadableRow
from ingestion.sweeps.execution.credential_pool import CredentialPool
from ingestion.sweeps.execution.feed_tasks import FeedTask
from ingestion.sweeps.execution.row_redaction import iter_redacted_rows
from ingestion.sweeps.fetching.failures import BadReply, FatalFetchError, FetchError, RateLimitExceededError
from ingestion.sweeps.fetching.page_fetcher import PageFetcher
from ingestion.sweeps.fetching.redaction import SecretRedactor
from ingestion.sweeps.fetching.rotator import ALL_KEYS_REJECTED
from ingestion.sweeps.offers import queries, storage
from ingestion.sweeps.offers.storage import OfferBatch
from sources.credentials import get_usable_keys
from sources.models import Credential, Source

MAX_RATE_LIMIT_WAIT_SECONDS = 5
TIMEOUT_SECONDS = 10
DEADLINE_SECONDS = 15
SAMPLE_ROW_COUNT = 10


@dataclass
class FeedSample:
    """The first page of one feed, as one key fetched it."""

    feed: str
    key: str = ""
    rows: list[Observation] = field(default_factory=list)
    unreadable_rows: list[UnreadableRow] = field(default_factory=list)
    # For a raw feed: the number of rows, and the text of the first ones.
    raw_row_count: int = 0
    raw_rows: list[str] = field(default_factory=list)
    error: str = ""


@dataclass
class SourceSample:
    feeds: list[FeedSample] = field(default_factory=list)
    # The error of each active key by name, which is empty if the key works.
    key_errors: dict[str, str] = field(default_factory=dict)


def sample_source(*, source: Source, acting_user: User) -> SourceSample:
    """Fetch one page of each feed, and one page with each active key. It stores no offer and records no status."""
    require_permission(acting_user, Permission.OPERATE)
    connector = get_connector(source)
    audit.record_event("source.tested", actor=acting_user, target=source)
    tasks = [FeedTask(source, "", connector, name) for name in connector.feeds]
    result = SourceSample()
    skus = list(queries.get_listed_skus(source, "")[:SAMPLE_ROW_COUNT])
    for task in tasks:
        result.feeds.append(_sample_feed(task, get_usable_keys(source, task.work_kind, customer=""), skus))
        skus = skus or [row.sku for row in result.feeds[-1].rows]
    working_key_names = {sample.key for sample in result.feeds if not sample.error}
    # A feed that works shows whether a key does, and an export is the most expensive request.
    working_feed_names = {sample.feed for sample in result.feeds if not sample.error}
    tasks.sort(key=lambda task: (task.feed_name not in working_feed_names, not task.feed.keys_can_share))
    for key in source.credentials.filter(is_active=True):
        result.key_errors[key.ref] = "" if key.ref in working_key_names else _test_key(key, tasks, skus)
    return result


def _test_key(key: Credential, tasks: Sequence[FeedTask], skus: Sequence[str]) -> str:
    if key.origin != key.source.origin:
        return "The source's host has changed. Enter this key's secret again."
    task = next((task for task in tasks if task.work_kind in key.kinds), None)
    if task is None:
        return "The source has no feed for the work that this key may do."
    return _sample_feed(task, [key], skus).error.replace(ALL_KEYS_REJECTED, "The key was rejected.")


def refresh_offer(*, source: Source, sku: str, customer: str, acting_user: User) -> None:
    """Fetch and store one SKU's price and stock. Raises Refused, and stores nothing, if a request fails."""
    require_permission(acting_user, Permission.OPERATE)
    connector = get_connector(source)
    tasks = [FeedTask(source, customer, connector, name) for name, feed in connector.feeds.items() if feed.by_sku]
    price_task = next((task for task in tasks if task.feed.gives_price), None)
    stock_task = next((task for task in tasks if task.feed.gives_stock), None)
    if not price_task and not stock_task:
        raise Refused(f"{source} cannot refresh one SKU: none of its feeds has `batch` paging.")
    started_at, batch = timezone.now(), OfferBatch(source, customer)
    try:
        has_rows = {task.feed_name: _fetch_sku(task, sku, batch) for task in tasks if task in (price_task, stock_task)}
    except RateLimitExceededError as failure:
        raise RateLimited(f"{source}: {failure}", retry_after_seconds=int(failure.seconds) + 1) from None
    except FetchError as failure:
        raise Refused(f"{source}: {failure}", code="supplier_failed") from None
    if not any(has_rows.values()):
        raise Refused(f"{source} returned no row for {sku}.", code="supplier_failed")
    with transaction.atomic():
        batch.upsert()
        if connector.stock_feed and has_rows.get(connector.stock_feed):
            storage.drop_stale_stock(source, customer, cutoff=started_at, skus=[sku])
        audit.record_event("offer.refreshed", actor=acting_user, target=source, sku=sku, customer=customer)


def _sample_feed(task: FeedTask, keys: Sequence[Credential], skus: Sequence[str]) -> FeedSample:
    sample = FeedSample(task.feed_name)
    if task.feed.by_sku and not skus:
        return replace(sample, error="The feed requests by SKU, and no SKU is known yet.")
    try:
        with (
            _open_page_fetcher(task, keys, skus[:SAMPLE_ROW_COUNT]) as page_fetcher,
            closing(task.feed.pages(page_fetcher, {})) as pages,
        ):
            if page := next((page for page in pages if page.response or page.failure), None):
                _fill_sample(sample, page, page_fetcher.fetcher.redactor)
    except FetchError as error:
        sample.error = str(error)
        if isinstance(error, FatalFetchError) and error.access_restricted and not keys and not task.source.obey_robots:
            sample.error = "The supplier answers, and requires a key. Add a usable system key, then test again."
    return sample


def _fill_sample(sample: FeedSample, page: Page, redactor: SecretRedactor) -> None:
    if page.failure or page.incomplete_reason:
        raise page.failure or BadReply(redactor.redact_text(page.incomplete_reason))
    sample.key = page.response.key.ref if page.response else ""
    sample.rows, sample.unreadable_rows = next(iter_redacted_rows(page, redactor), ([], []))
    sample.raw_row_count = len(page.raw_rows)
    texts = (bytes(raw).decode(errors="replace") for raw in page.raw_rows[:SAMPLE_ROW_COUNT])
    sample.raw_rows = [redactor.redact_text(text, limit=300) for text in texts]


def _fetch_sku(task: FeedTask, sku: str, batch: OfferBatch) -> bool:
    has_rows = False
    with (
        _open_page_fetcher(task, task.get_credentials(), [sku]) as page_fetcher,
        closing(task.feed.pages(page_fetcher, {})) as pages,
    ):
        for page in pages:
            if page.failure:
                raise page.failure
            for observations, unreadable_rows in iter_redacted_rows(page, page_fetcher.fetcher.redactor):
                if unreadable_rows:
                    raise BadReply(unreadable_rows[0].reason)
                if page.response:
                    batch.add_observations(observations, key=page.response.key, observed_at=page.response.received_at)
                    has_rows = True
    return has_rows


@contextmanager
def _open_page_fetcher(task: FeedTask, keys: Sequence[Credential], skus: Sequence[str]) -> Iterator[PageFetcher]:
    """Yield a page fetcher for `skus`, with one attempt for each request and a deadline of DEADLINE_SECONDS."""
    limits = task.connector.limits
    short_limits = msgspec.structs.replace(
        limits, attempts=1, timeout_seconds=min(limits.timeout_seconds, TIMEOUT_SECONDS)
    )
    deadline = time.monotonic() + DEADLINE_SECONDS

    def check_deadline() -> None:
        if time.monotonic() > deadline:
            raise FatalFetchError(f"The request did not finish within {DEADLINE_SECONDS} s. A sweep waits longer.")

    with CredentialPool(
        task.source, replace(task.connector, limits=short_limits), keys, max_wait_seconds=MAX_RATE_LIMIT_WAIT_SECONDS
    ) as pool:
        yield PageFetcher(pool.fetcher, lambda after: iter(skus), check_deadline, prefetches=False)
