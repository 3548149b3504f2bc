"""Delists the offers that a complete pass did not list, or holds them for an administrator's decision."""

from collections.abc import Sequence
from datetime import datetime

from django.db.models import Count, Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from core import alerts
from ingestion.sweeps.models import Connection, HeldDelisting, Offer
from ingestion.sweeps.offers.storage import lock_offers, sql
from sources.models import Source

HELD_ALERT = "sweep_delisting_held"


def build_unlisted_filter(delisting: HeldDelisting) -> Q:
    """Return the condition for the offers that `delisting` covers and that no later pass has listed."""
    is_unlisted = Q(listed_at__lt=delisting.cutoff)
    if not delisting.customer:
        # An offer that only a refresh or another feed has stored. A customer's follows the system's instead.
        is_unlisted |= Q(listed_at=None, observed_at__lt=delisting.cutoff)
    owner = Q(source=delisting.source_id, customer=delisting.customer, delisted_at=None)
    return owner & is_unlisted & ~Q(sku__in=delisting.skipped_skus)


def delist_or_hold(
    source: Source, customer: str, *, cutoff: datetime, skipped_skus: Sequence[str], max_percent: float
) -> HeldDelisting:
    """Delist the offers last listed before `cutoff`, unless they exceed `max_percent` of the listed ones.

    The result is saved only if they were held. Call it in a transaction.
    """
    lock_offers(source)
    delisting = HeldDelisting(source=source, customer=customer, cutoff=cutoff, skipped_skus=list(skipped_skus))
    counts = _get_listed_offers(source, customer).aggregate(
        listed=Count("*"), unlisted=Count("pk", filter=build_unlisted_filter(delisting))
    )
    delisting.listed_count, delisting.unlisted_count = counts["listed"], counts["unlisted"]
    pending = source.held_delistings.filter(customer=customer, status=HeldDelisting.Status.PENDING)
    pending.update(status=HeldDelisting.Status.SUPERSEDED, skipped_skus=[])
    if 100 * delisting.unlisted_count <= max_percent * delisting.listed_count:
        if delisting.unlisted_count:
            flag_delisted(delisting)
        clear_held_alert(delisting)
    else:
        delisting.save()
        link = reverse("admin:sweeps_helddelisting_change", args=[delisting.pk])
        alerts.raise_alert(HELD_ALERT, describe_hold(delisting), subject=_get_alert_subject(delisting), link=link)
    sql.execute("follow_system_catalog", source_id=source.pk, skus=None)
    return delisting


def flag_delisted(delisting: HeldDelisting) -> int:
    """Flag the offers that `delisting` covers, and return their count. The caller holds `lock_offers`."""
    count = Offer.objects.filter(build_unlisted_filter(delisting)).update(delisted_at=timezone.now())
    sql.execute("follow_system_catalog", source_id=delisting.source_id, skus=None)
    return count


def update_listed_count(source: Source) -> None:
    Connection.objects.update_or_create(
        source=source, defaults={"listed_count": _get_listed_offers(source, "").count()}
    )


def describe_hold(delisting: HeldDelisting) -> str:
    return (
        f"{delisting} are no longer listed, which exceeds limits.delist_percent. "
        "They stay listed until an administrator decides."
    )


def clear_held_alert(delisting: HeldDelisting) -> None:
    alerts.clear_alert(HELD_ALERT, subject=_get_alert_subject(delisting))


def _get_listed_offers(source: Source, customer: str) -> QuerySet[Offer]:
    return Offer.objects.filter(source=source, customer=customer, delisted_at=None)


def _get_alert_subject(delisting: HeldDelisting) -> str:
    return f"{delisting.source}/{delisting.customer}".removesuffix("/")
