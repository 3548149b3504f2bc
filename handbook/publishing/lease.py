"""One publisher at a time holds a lease in PostgreSQL."""

import uuid
from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Now

from handbook.models import PublisherState

LEASE_DURATION = timedelta(seconds=8)


class LeaseLost(Exception):
    """Another publisher holds the lease."""


class Lease:
    def __init__(self) -> None:
        self._holder = uuid.uuid4()

    def try_acquire(self) -> bool:
        free = PublisherState.objects.filter(Q(holder=None) | Q(held_until__lt=Now()))
        return bool(free.update(holder=self._holder, held_until=Now() + LEASE_DURATION))

    def renew(self, **positions: int) -> None:
        """Also stores `positions`, which are fields of PublisherState. Raises LeaseLost."""
        if not PublisherState.objects.filter(holder=self._holder).update(
            held_until=Now() + LEASE_DURATION, **positions
        ):
            raise LeaseLost

    def release(self) -> None:
        PublisherState.objects.filter(holder=self._holder).update(holder=None)
