from datetime import datetime
from decimal import Decimal
from typing import Any

from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex, OpClass
from django.db import models
from django.db.models import Q
from django.db.models.functions import Upper
from django.utils import timezone

from core.jobs.models import Job
from ingestion.entities.models import EntityType
from sources.models import Credential, Source


class Connection(models.Model):
    """How a source is read, and where its catalog goes."""

    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="connection")
    settings = models.TextField(blank=True, help_text="TOML, for the source's connector.")
    entity_type = models.ForeignKey(EntityType, models.SET_NULL, null=True, blank=True, related_name="+")
    private_warehouses = ArrayField(
        models.TextField(), default=list, blank=True, help_text="Those that, by the warmer, only some keys see."
    )
    listed_count = models.BigIntegerField(
        null=True, blank=True, help_text="The system's listed SKUs at the last count."
    )

    def __str__(self) -> str:
        return f"Connection to {self.source}"


class Cursor(models.Model):
    """How far one feed has been read. A *pass* is one reading from start to end, by one sweep or by several."""

    name = models.CharField(max_length=300, primary_key=True)
    # Empty in a cursor that was imported and has not been read yet.
    source = models.ForeignKey(Source, models.CASCADE, null=True, blank=True, related_name="cursors")
    position = models.JSONField(default=dict, blank=True)
    listing_key_id = models.BigIntegerField(null=True, blank=True, help_text="The one key that lists this catalog.")
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True, help_text="Empty while a pass is under way.")
    rows_done = models.BigIntegerField(default=0)
    rows_expected = models.BigIntegerField(null=True, blank=True)
    is_complete = models.BooleanField(
        default=False, help_text="The pass has missed no row but those of its skipped SKUs."
    )
    needs_confirmation = models.BooleanField(
        default=False, help_text="A page was ambiguous, so removals need two passes."
    )
    skipped_skus = ArrayField(
        models.TextField(),
        default=list,
        blank=True,
        help_text="SKUs whose row or batch failed, excluded from removals.",
    )
    incomplete_reason = models.TextField(blank=True, help_text="Why the end of the listing is unconfirmed.")
    last_complete_start = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def cutoff(self) -> datetime | None:
        """Data last observed before this time is removed at the end of the pass. None if nothing may be removed."""
        if not self.is_complete or not self.rows_done:
            return None
        return self.last_complete_start if self.needs_confirmation else self.started_at

    def begin_pass(self) -> None:
        self.started_at, self.is_complete, self.needs_confirmation = timezone.now(), True, False
        self.finished_at = self.rows_expected = self.listing_key_id = None
        self.position, self.skipped_skus, self.rows_done, self.incomplete_reason = {}, [], 0, ""


class ExactDecimalField(models.Field):  # type: ignore[type-arg]
    """Keeps the digits that the supplier sent, however many."""

    def db_type(self, connection: Any) -> str:
        return "numeric"


class Scope(models.TextChoices):
    SYSTEM = "system"
    CUSTOMER = "customer"


# The "C" collation of `sku` folds the case of ASCII letters only. Django rejects a nested `Collate` in an index.
COLLATED_SKU = models.Func("sku", template='(%(expressions)s COLLATE "default")', output_field=models.TextField())


class Offer(models.Model):
    """A source's SKU, as the system or one customer sees it. Only `offers.storage` writes it."""

    # Checking the two foreign keys row by row would add half to PostgreSQL's work in a first sweep. Nothing deletes
    # a source or a key, and PROTECT stops the ORM from doing so.
    source = models.ForeignKey(Source, models.PROTECT, related_name="offers", db_index=False, db_constraint=False)
    sku = models.TextField("SKU", db_collation="C")
    scope = models.CharField(max_length=10, choices=Scope)
    customer = models.TextField(blank=True, db_collation="C")
    owner = models.ForeignKey(
        Credential, models.PROTECT, null=True, related_name="+", db_index=False, db_constraint=False
    )
    name = models.TextField(null=True)
    price = ExactDecimalField(null=True)
    currency = models.CharField(max_length=3, null=True)
    stock = models.JSONField(help_text="Each warehouse's quantity.")
    stock_seen = models.JSONField(help_text="When each warehouse's quantity was observed, in Unix time.")
    attributes = models.JSONField()
    observed_at = models.DateTimeField()
    priced_at = models.DateTimeField(null=True)
    listed_at = models.DateTimeField(null=True)
    delisted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            # The few offers that are not the system's listed ones, for which a list would otherwise scan the table.
            models.Index(fields=["customer", "source", "sku"], condition=~Q(customer=""), name="customers_offers"),
            models.Index(fields=["source", "sku"], condition=Q(delisted_at__isnull=False), name="delisted_offers"),
            # For the admin's search, on the expressions that its `icontains` lookups generate.
            GinIndex(
                OpClass(Upper(COLLATED_SKU), "gin_trgm_ops"),
                OpClass(Upper("name"), "gin_trgm_ops"),
                name="offer_search",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["source", "sku", "customer"], name="one_offer_per_sku_and_customer"),
            models.CheckConstraint(
                condition=Q(scope=Scope.SYSTEM, customer="") | (Q(scope=Scope.CUSTOMER) & ~Q(customer="")),
                name="only_customer_scope_names_a_customer",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.sku} at {self.source}"

    @property
    def total_stock(self) -> Decimal | None:
        return sum(map(Decimal, map(str, self.stock.values())), Decimal()) if self.stock else None


class HeldDelisting(models.Model):
    """The SKUs that one complete pass no longer listed, if they exceed `limits.delist_percent`."""

    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"
        SUPERSEDED = "superseded"

    source = models.ForeignKey(Source, models.CASCADE, related_name="held_delistings")
    customer = models.TextField(blank=True)
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    created_at = models.DateTimeField("held at", auto_now_add=True)
    # It covers the offers that were last listed before `cutoff`, except `skipped_skus`.
    cutoff = models.DateTimeField()
    skipped_skus = ArrayField(models.TextField(), default=list, blank=True)
    unlisted_count = models.BigIntegerField("SKUs no longer listed")
    listed_count = models.BigIntegerField("SKUs in total")
    decided_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    decided_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["source", "customer"], condition=Q(status="pending"), name="one_pending_delisting_per_owner"
            )
        ]

    def __str__(self) -> str:
        customer = f" for {self.customer}" if self.customer else ""
        return f"{self.unlisted_count:,} of {self.listed_count:,} SKUs of {self.source}{customer}"


class TransportEntry(models.Model):
    """One request to a supplier, and the key that sent it."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="transport_log", db_index=False)
    key = models.CharField(max_length=100)
    job = models.ForeignKey(Job, models.DO_NOTHING, null=True, related_name="+", db_constraint=False, db_index=False)
    at = models.DateTimeField(db_index=True)
    request = models.TextField()
    status = models.PositiveSmallIntegerField(null=True)
    milliseconds = models.PositiveIntegerField("ms")
    size = models.BigIntegerField("bytes")
    error = models.TextField(blank=True)

    class Meta:
        verbose_name = "request"
        verbose_name_plural = "transport log"
        ordering = ["-id"]
        indexes = [models.Index(fields=["source", "id"])]

    def __str__(self) -> str:
        return self.request
