"""Finds the cursor from which a feed task resumes. The caller holds the sweep's lane and a transaction."""

from django.utils import timezone

from ingestion.sweeps.execution.feed_tasks import FeedTask
from ingestion.sweeps.models import Cursor


def open_cursor(task: FeedTask, *, restart: bool) -> Cursor:
    cursor = Cursor.objects.filter(name=task.cursor_name).first() or Cursor(name=task.cursor_name)
    if not task.is_warming:
        _merge_imported_cursors(cursor, task)
    if restart or cursor.finished_at or not cursor.position:
        cursor.begin_pass()
    cursor.source, cursor.started_at = task.source, cursor.started_at or timezone.now()
    cursor.save()
    return cursor


def _merge_imported_cursors(cursor: Cursor, task: FeedTask) -> None:
    """Merge the imported per-key cursors of the task's owner into `cursor`. The furthest position is kept."""
    keys = task.source.credentials.filter(customer=task.customer)
    key_ids = {task.get_per_key_cursor_name(ref): key.pk for key in keys for ref in (str(key.pk), key.ref)}
    imported = Cursor.objects.filter(name__in=key_ids, source=None).exclude(name=cursor.name)
    own = [cursor] if cursor.position and not cursor.finished_at else []
    readable = [other for other in [*own, *imported] if isinstance(other.position, dict)]
    furthest = max(readable, key=lambda other: task.feed.rank(other.position), default=None)
    if furthest is None:
        cursor.position = {}
    elif furthest is not cursor:
        cursor.begin_pass()
        # The earlier pages of this pass were not read here, so the pass must not remove anything.
        cursor.position, cursor.listing_key_id, cursor.is_complete = furthest.position, key_ids[furthest.name], False
    imported.delete()
