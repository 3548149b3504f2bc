"""Faults that deny Refdesk a resource: a list's lock, or space in the file store."""

import time

import psycopg

from sandbox.drills.context import RoundContext

MAX_FULL_SECONDS = 8


def hold_list_lock(context: RoundContext, list_name: str, seconds: float) -> None:
    """Hold the lock until a write has been answered, and then a read."""
    cluster, client = context.cluster, context.client
    with cluster.locks["postgres"], psycopg.connect(cluster.postgres.address, autocommit=True) as database:
        database.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", [f"refdesk:handbook:list:{list_name}"])
        # Should the write get past the lock, it changes nothing: no entry has this id.
        response = client.fetch_response("POST", f"admin/handbook/{list_name}/unknown/restore")
        context.log.locked_write_statuses.append(response.status_code)
        client.get(f"handbook/{list_name}", limit=1)


def fill_storage(context: RoundContext, name: str, seconds: float) -> None:
    """Keep the file store full until `seconds` after a write has failed, if one comes."""
    marker, deadline = context.cluster.full_storage_marker, time.monotonic() + MAX_FULL_SECONDS
    marker.touch()
    while not marker.stat().st_size and time.monotonic() < deadline:
        time.sleep(0.1)
    time.sleep(seconds)
    marker.unlink()
