"""Selects the keys that list a catalog: one key, unless all are verified to paginate identically."""

from contextlib import closing
from dataclasses import replace
from itertools import islice

from django.conf import settings

from ingestion.sweeps.execution.feed_tasks import FeedTask
from ingestion.sweeps.execution.feed_writer import FeedWriter
from ingestion.sweeps.fetching.failures import BadReply, NoUsableKeyError
from sources.credentials import get_allowed_keys
from sources.models import Credential
from sources.states import KeyHealth

COMPARED_PAGE_COUNT = 2


def get_listing_credentials(task: FeedTask) -> list[Credential]:
    """Return the owner's keys, healthy ones first, then the customers' keys if combined enumeration is enabled."""
    owner_keys = sorted(task.get_credentials(), key=lambda key: key.health != KeyHealth.HEALTHY)
    if not _is_combined_enumeration_enabled(task):
        return owner_keys
    return [
        *owner_keys,
        *get_allowed_keys(task.source, task.work_kind).exclude(customer="").exclude(health=KeyHealth.REJECTED),
    ]


def enumerate_catalog(writer: FeedWriter) -> None:
    task, cursor, page_fetcher = writer.task, writer.cursor, writer.page_fetcher
    keys = [key for key in page_fetcher.fetcher.rotator.get_keys() if key.customer == task.customer]
    if _is_combined_enumeration_enabled(task):
        is_identical = _keys_paginate_identically(writer)
        writer.work.report(listed_by="all keys" if is_identical else "one key, because the keys do not page alike")
        if is_identical:
            writer.cursor.listing_key_id = None
            writer.write_pages(task.feed.pages(page_fetcher, cursor.position))
            return
    key_ids = [key.id for key in sorted(keys, key=lambda key: (key.is_fallback, key.id != cursor.listing_key_id))]
    for key_id in key_ids:
        if key_id != cursor.listing_key_id:
            cursor.begin_pass()
            cursor.listing_key_id = key_id
        try:
            writer.write_pages(task.feed.pages(page_fetcher.with_key(key_id), cursor.position))
        except NoUsableKeyError:
            if key_id == key_ids[-1]:
                raise
        else:
            return


def _is_combined_enumeration_enabled(task: FeedTask) -> bool:
    flag = task.source.name.upper().replace("-", "_")
    return flag in settings.INGESTION_COMBINED_ENUMERATION and task.feed.keys_can_share and not task.customer


def _keys_paginate_identically(writer: FeedWriter) -> bool:
    """Return whether every working key gets the same SKUs, order and total on the first pages."""
    samples = []
    for key_id in writer.page_fetcher.get_key_ids():
        page_fetcher = replace(writer.page_fetcher, prefetches=False, key_id=key_id)
        try:
            with closing(writer.task.feed.pages(page_fetcher, {})) as pages:
                first = islice(pages, COMPARED_PAGE_COUNT)
                samples.append([(p.position, p.rows_expected, p.failure, [row.sku for row in p.rows]) for p in first])
        except NoUsableKeyError:
            continue
        except BadReply:
            return False
    return bool(samples) and all(sample == samples[0] for sample in samples)
