"""The sweep job: runs each feed task in order, then records the result in the source registry."""

from typing import Any

from core.errors import Refused
from core.jobs.work import Work
from ingestion.sweeps.connector_config import get_connector
from ingestion.sweeps.execution.catalog_enumeration import enumerate_catalog, get_listing_credentials
from ingestion.sweeps.execution.credential_pool import CredentialPool
from ingestion.sweeps.execution.cursors import open_cursor
from ingestion.sweeps.execution.entity_export import load_catalog
from ingestion.sweeps.execution.feed_tasks import FeedTask, plan_feed_tasks
from ingestion.sweeps.execution.feed_writer import FeedWriter
from ingestion.sweeps.execution.results import MAX_RATE_LIMIT_WAIT_SECONDS, build_failure_result
from ingestion.sweeps.execution.warmer import warm_stock
from ingestion.sweeps.fetching.failures import (
    BadReply,
    FetchError,
)
from ingestion.sweeps.offers import queries
from sources.results import CollectionResult
from sources.services import get_source, record_result


def run_sweep(work: Work, *, source: str, kind: str, customer: str, restart: bool) -> None:
    registered = get_source(source)
    tasks = plan_feed_tasks(registered, get_connector(registered), kind, customer)
    # By cursor name: the row count of each finished task, the reason if it failed, or None if it has only started.
    progress: dict[str, Any] = dict(work.checkpoint)
    try:
        for index, task in enumerate(tasks):
            if progress.get(task.cursor_name) is None:
                _run_feed_task(work, task, progress, restart=restart, task_index=index, task_count=len(tasks))
            if task.is_listing and not customer and "loaded" not in progress and not _has_failed(task, progress):
                load_catalog(work, registered)
                work.save_checkpoint(progress := progress | {"loaded": True})
        _raise_for_failed_tasks(work, tasks, progress)
    except FetchError as failure:
        if result := build_failure_result(failure, customer=customer):
            _record_result(work, tasks[0], result)
        raise Refused(str(failure), code="sweep_failed") from None
    _record_result(work, tasks[0], CollectionResult(fetched_count=sum(progress[task.cursor_name] for task in tasks)))


def _has_failed(task: FeedTask, progress: dict[str, Any]) -> bool:
    return isinstance(progress.get(task.cursor_name), str)


def _raise_for_failed_tasks(work: Work, tasks: list[FeedTask], progress: dict[str, Any]) -> None:
    """Raise BadReply with the reasons of the failed tasks, and reset them so that a retry of the job runs them."""
    if reasons := {task.cursor_name: progress[task.cursor_name] for task in tasks if _has_failed(task, progress)}:
        work.save_checkpoint(progress | dict.fromkeys(reasons))
        raise BadReply(" ".join(reasons.values()))


def _run_feed_task(
    work: Work, task: FeedTask, progress: dict[str, Any], *, restart: bool, task_index: int, task_count: int
) -> None:
    keys = get_listing_credentials(task) if task.feed_name == "catalog" else task.get_credentials()
    skus = queries.get_listed_skus(task.source, task.customer).count() if task.feed.by_sku else None
    if skus == 0:
        raise Refused(f"{task.source} has no SKUs to request yet. Sweep its catalog first.")
    with work.transaction():
        cursor = open_cursor(task, restart=restart and task.cursor_name not in progress)
        progress[task.cursor_name] = None
        work.save_checkpoint(progress)
    cursor.rows_expected = skus and skus * (len(keys) if task.is_warming and keys else 1)
    with CredentialPool(
        task.source, task.connector, keys, max_wait_seconds=MAX_RATE_LIMIT_WAIT_SECONDS, job_id=work.job.pk
    ) as pool:
        writer = FeedWriter(work, task, cursor, pool, task_index=task_index, task_count=task_count)
        if task.is_warming:
            warm_stock(writer)
        elif task.feed_name == "catalog":
            enumerate_catalog(writer)
        else:
            writer.write_pages(task.feed.pages(writer.page_fetcher, cursor.position))
        with work.transaction():
            failure_reason = writer.finish_pass()
            progress[task.cursor_name] = failure_reason or cursor.rows_done
            work.save_checkpoint(progress)
    # After any other failed pass, the remaining feeds can still update the stored offers.
    if task.is_listing and not cursor.rows_done:
        _raise_for_failed_tasks(work, [task], progress)


def _record_result(work: Work, task: FeedTask, result: CollectionResult) -> None:
    with work.transaction():
        record_result(source_id=task.source.pk, result=result, acting_user=work.user)
