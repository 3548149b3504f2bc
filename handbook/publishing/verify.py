"""Reads our topics as a downstream service would, and compares what it ends up holding with the replica."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import orjson
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, transaction

from core.accounts.roles import Permission, require_permission
from core.db.bulk import copy_rows
from core.db.sql import Statements, load_statement
from core.errors import ServiceUnavailable
from core.kafka.clients import get_target_cluster_config
from core.kafka.topics import read_topic
from handbook.definitions.catalog import get_catalog
from handbook.keys import build_key
from handbook.models import PublisherState
from handbook.models.pending import decode_for_display
from handbook.publishing.messages import decode_event, find_differing_fields, get_topic_name, get_valid_version
from handbook.publishing.republishing import republish_entries
from handbook.replica.history import get_last_change_id
from handbook.replica.writer import BATCH_SIZE

MAX_LISTED_DIFFERENCE_COUNT = 1_000
PUBLISHER_STALL_TIMEOUT_SECONDS = 15

sql = Statements("handbook.publishing")


class Difference(NamedTuple):
    key: str
    problem: str
    # None where the replica has no such entry, which publishing cannot repair.
    published_version: int | None


@dataclass
class VerificationResult:
    entries: int = 0
    differing: int = 0
    repaired: int = 0
    listed: list[Difference] = field(default_factory=list)


def verify_topics(*, acting_user: User, repair: bool = False) -> VerificationResult:
    """With `repair`, publish the differing entries again. Raises ServiceUnavailable if no publisher then sends them."""
    require_permission(acting_user, Permission.OPERATE if repair else Permission.VIEW)
    result = VerificationResult()
    last_change_id = get_last_change_id()
    _wait_for_publisher(last_change_id)
    for list_name in get_catalog():
        published_versions = {}
        for difference in _find_differences(list_name, last_change_id, result):
            result.differing += 1
            if len(result.listed) < MAX_LISTED_DIFFERENCE_COUNT:
                result.listed.append(difference)
            if repair and difference.published_version is not None:
                published_versions[difference.key] = difference.published_version
        for versions in batched(published_versions.items(), BATCH_SIZE, strict=False):
            republish_entries(list_name, dict(versions), acting_user, "Repair after a verification.")
        result.repaired += len(published_versions)
    if result.repaired and not _wait_for_publisher(get_last_change_id()):
        raise ServiceUnavailable(
            f"{result.repaired:,} entries are queued again, but no publisher is running. Start one."
        )
    return result


def _wait_for_publisher(change_id: int) -> bool:
    """Wait until `published_id` >= `change_id`. Return False after a stall of PUBLISHER_STALL_TIMEOUT_SECONDS."""
    last_published_id, deadline = -1, 0.0
    while (published_id := PublisherState.objects.get().published_id) < change_id:
        if published_id > last_published_id:
            last_published_id, deadline = published_id, time.monotonic() + PUBLISHER_STALL_TIMEOUT_SECONDS
        elif time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _find_differences(list_name: str, last_change_id: int, result: VerificationResult) -> Iterator[Difference]:
    """PostgreSQL holds the topic's copy and joins it, so memory stays flat."""
    messages = read_topic(
        get_target_cluster_config(), get_topic_name(list_name), group=f"{settings.TOPIC_PREFIX}.verify"
    )
    with transaction.atomic():
        sql.execute("create_topic_copy")
        copies = ((build_key(list_name, decode_for_display(item.key()) or ""), item.value()) for item in messages)
        copy_rows("topic_copy", ("key", "value"), copies)
        with connection.connection.cursor(name="comparison") as rows:
            rows.itersize = BATCH_SIZE
            parameters = {"type": list_name, "last_change_id": last_change_id}
            rows.execute(load_statement(sql.package, "compare_topic_copy"), parameters)
            for key, state, value in rows:
                result.entries += state is not None
                if difference := _compare_state(key, state, value):
                    yield difference


def _compare_state(key: str, state: str | None, value: bytes | None) -> Difference | None:
    if state is None:
        return None if value is None else Difference(key, "is in the topic but not in the replica", None)
    if value is None:
        return Difference(key, "is missing from the topic", 0)
    if (published := decode_event(value)) is None:
        return Difference(key, "is not a JSON object in the topic", 0)
    names = find_differing_fields(orjson.loads(state), published)
    return Difference(key, f"differs in {', '.join(names)}", get_valid_version(published)) if names else None
