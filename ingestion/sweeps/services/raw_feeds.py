"""Reading a source's raw feeds, and downloading files, for data that is not offers."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import IO, Any

from django.contrib.auth.models import User

from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, NotFound, Refused
from ingestion.sweeps.connector_config import get_connector
from ingestion.sweeps.connectors.base import OFFER_FEED_NAMES, Page
from ingestion.sweeps.execution.credential_pool import CredentialPool
from ingestion.sweeps.execution.feed_tasks import FeedTask
from ingestion.sweeps.execution.results import MAX_RATE_LIMIT_WAIT_SECONDS, build_failure_result
from ingestion.sweeps.fetching.failures import BadReply, FetchError, NoUsableKeyError
from ingestion.sweeps.fetching.json_document import DECODE_ERRORS, ENCODING_HINT, decode_json
from ingestion.sweeps.fetching.messages import Call, Response
from ingestion.sweeps.fetching.page_fetcher import PageFetcher
from ingestion.sweeps.fetching.redaction import SecretRedactor
from ingestion.sweeps.fetching.redirects import follow_redirects
from ingestion.sweeps.fetching.transport import Transport
from sources.origins import get_origin
from sources.results import CollectionResult
from sources.services import get_source, record_result


def get_raw_feed_task(source_name: str, feed_name: str) -> FeedTask:
    """Raises Refused unless the source exists, is enabled and defines `[feeds.<feed_name>]`."""
    source = get_source(source_name)
    connector = get_connector(source)
    names = [name for name in connector.feeds if name not in OFFER_FEED_NAMES]
    if feed_name not in names:
        raise NotFound(
            f"The settings of {source} have no [feeds.{feed_name}]. They have: {', '.join(names) or 'none'}."
        )
    return FeedTask(source, "", connector, feed_name)


def iter_feed_rows(
    *,
    source_name: str,
    feed_name: str,
    acting_user: User,
    job_id: int | None = None,
    on_wait: Callable[[], None] = lambda: None,
) -> Generator[Any]:
    """Yield the decoded rows of `[feeds.<feed_name>]`, in which a JSON number with a fraction is a Decimal.

    The generator ends without an exception only on positive evidence that every row was read. Otherwise, and for an
    empty feed, it raises Refused. It writes the transport log and the source's status, so it must not be consumed in
    a transaction that an exception rolls back. `on_wait` is called between pages and while waiting, and may raise.
    """
    require_permission(acting_user, Permission.OPERATE)
    task = get_raw_feed_task(source_name, feed_name)
    keys, row_count = task.get_credentials(), 0
    try:
        with (
            CredentialPool(
                task.source, task.connector, keys, max_wait_seconds=MAX_RATE_LIMIT_WAIT_SECONDS, job_id=job_id
            ) as pool,
            closing(_iter_pages(task, pool, on_wait)) as pages,
        ):
            for page in pages:
                for row in _decode_rows(page, pool.fetcher.redactor):
                    row_count += 1
                    yield row
        if not row_count:
            raise BadReply("It returned no rows.")
    except FetchError as error:
        message = f"[feeds.{feed_name}] of {task.source} was not read completely. {error}"
        if result := build_failure_result(error, message=message):
            record_result(source_id=task.source.pk, result=result, acting_user=acting_user)
        raise Refused(message, code="feed_failed") from None
    record_result(source_id=task.source.pk, result=CollectionResult(fetched_count=row_count), acting_user=acting_user)


def _iter_pages(task: FeedTask, pool: CredentialPool, on_wait: Callable[[], None]) -> Generator[Page]:
    """One key reads the listing, since keys may page differently. Another takes over only before the first row."""

    def run_due_work() -> None:
        on_wait()
        if pool.is_sync_due:
            pool.sync()

    page_fetcher = PageFetcher(pool.fetcher, lambda after: iter(()), run_due_work)
    key_ids, has_rows = page_fetcher.get_key_ids(), False
    for key_id in key_ids:
        try:
            with closing(task.feed.pages(page_fetcher.with_key(key_id), {})) as pages:
                for page in pages:
                    has_rows |= bool(page.raw_rows)
                    yield page
                    run_due_work()
        except NoUsableKeyError:
            if has_rows or key_id == key_ids[-1]:
                raise
        else:
            return


def _decode_rows(page: Page, redactor: SecretRedactor) -> Iterator[Any]:
    if reason := page.failure or page.incomplete_reason or page.ambiguity:
        raise BadReply(redactor.redact_text(str(reason)))
    for raw in page.raw_rows:
        try:
            row = decode_json(raw)
        except DECODE_ERRORS:
            raise BadReply(f"A row is not valid JSON text. {ENCODING_HINT}") from None
        if redactor.contains_secret(row):
            raise BadReply("A row contains a secret of this source.")
        yield row


def download_file(
    *,
    url: str,
    file: IO[bytes],
    max_mb: float,
    size_setting: str,
    other_origins: Sequence[str] = (),
    headers: Mapping[str, str] | None = None,
    timeout_seconds: float = 600,
) -> Response:
    """Stream `url` into `file`, and return the response, whose status is 200 or 304.

    Redirects are followed within the origin of `url` and `other_origins`, and the latter receive no Authorization
    or Cookie header. Raises Refused for any other status, a truncated body, or one over `max_mb`, which errors
    call `size_setting`.
    """
    try:
        origins = [get_origin(allowed_url) for allowed_url in (url, *other_origins)]
    except ValueError as error:
        raise InvalidInput(f"{error}.") from None
    call = Call(url, headers={"Accept": "*/*", **(headers or {})})
    with closing(
        Transport(timeout_seconds=timeout_seconds, max_body_mb=max_mb, size_setting=size_setting)
    ) as transport:
        try:
            response = follow_redirects(transport, call, file, origins)
            if response.status not in (200, 304):
                raise BadReply(f"The server answered {response.status}.")
        except BadReply as error:
            # Only the origin is named, because the URL may contain a token.
            raise Refused(f"The download from {origins[0]} failed. {error}", code="download_failed") from None
    file.seek(0)
    return response
