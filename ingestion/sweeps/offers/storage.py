"""Writes offers, inside the caller's transaction. Sweeps, the warmer and refreshes all use this module."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from django.db import connection
from msgspec import Struct

from core.db.locks import acquire_lock
from core.db.sql import Statements
from ingestion.sweeps.connectors.base import Observation
from ingestion.sweeps.fetching.messages import Key
from ingestion.sweeps.models import Connection, Scope
from sources.credentials import get_primary_key_id
from sources.models import Source

sql = Statements("ingestion.sweeps.offers")
_ENCODER = msgspec.json.Encoder(decimal_format="number")


class _OfferRow(Struct, omit_defaults=True, gc=False):
    sku: str
    key_id: int = 0
    at: float = 0
    name: str | None = None
    price: int | Decimal | None = None
    currency: str | None = None
    stock: dict[str, int | Decimal] | None = None
    stock_seen: dict[str, float] | None = None
    attributes: dict[str, Any] | None = None


class OfferBatch:
    """Observations to store as the system's offers, or as one customer's.

    The system's offers are owned by the primary key, whichever key fetched them. A customer's are owned by the
    key that fetched them. A key that fetches for another owner contributes only SKUs and names.
    """

    def __init__(self, source: Source, customer: str, *, is_listing: bool = False) -> None:
        """`is_listing` is set if the observations come from the feed that lists the SKUs."""
        self._source, self._customer, self._is_listing = source, customer, is_listing
        # One statement cannot touch a row twice, so a SKU's observations are folded first.
        self._rows: dict[str, _OfferRow] = {}

    def add_observations(self, observations: Iterable[Observation], *, key: Key, observed_at: float) -> None:
        """Add rows that `key` fetched at the Unix time `observed_at`."""
        if key.customer != self._customer:
            observations = (Observation(observation.sku, observation.name) for observation in observations)
        rows, key_id = self._rows, key.id if self._customer else 0
        for observation in observations:
            row = rows.get(observation.sku) or rows.setdefault(observation.sku, _OfferRow(observation.sku))
            row.key_id, row.at, row.name = key_id, observed_at, observation.name or row.name
            if observation.price is not None:
                row.price, row.currency = observation.price, observation.currency
            if observation.stock:
                row.stock = row.stock | observation.stock if row.stock else observation.stock
                row.stock_seen = dict.fromkeys(row.stock, observed_at)
            if observation.attributes:
                row.attributes = row.attributes | observation.attributes if row.attributes else observation.attributes

    def upsert(self) -> None:
        self.upsert_during(lambda: None)

    def upsert_during[T](self, compute: Callable[[], T]) -> T:
        """Upsert the offers, and return `compute()`, which runs meanwhile and so must not use the database."""
        source, customer = self._source, self._customer
        primary_id = None if customer else get_primary_key_id(source)
        rows = _ENCODER.encode(list(self._rows.values())).decode()
        lock_offers(source)
        with connection.wrap_database_errors, connection.connection.pipeline():
            sql.execute(
                "upsert_offers",
                source_id=source.pk,
                scope=Scope.CUSTOMER.value if customer else Scope.SYSTEM.value,
                customer=customer,
                primary_id=primary_id,
                listed=self._is_listing,
                rows=rows,
            )
            if customer and not self._is_listing:
                sql.execute("follow_system_catalog", source_id=source.pk, skus=list(self._rows))
            return compute()


def drop_stale_stock(
    source: Source,
    customer: str,
    *,
    cutoff: datetime,
    skipped_skus: Sequence[str] = (),
    skus: list[str] | None = None,
    used_all_keys: bool = False,
) -> None:
    """Remove warehouses last observed before `cutoff`. Private warehouses are removed only if `used_all_keys`."""
    lock_offers(source)
    private = Connection.objects.filter(source=source).values_list("private_warehouses", flat=True).first() or []
    sql.execute(
        "drop_stale_stock",
        source_id=source.pk,
        customer=customer,
        cutoff=cutoff.timestamp(),
        skipped_skus=list(skipped_skus),
        skus=skus,
        kept_warehouses=[] if customer or used_all_keys else private,
    )


def lock_offers(source: Source) -> None:
    """Serialize the writers of a source's offers, which update rows in different orders and would deadlock."""
    acquire_lock(f"offers of source {source.pk}")
