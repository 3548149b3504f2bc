"""An administrator's decision on a held delisting."""

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import Refused
from ingestion.sweeps.models import HeldDelisting
from ingestion.sweeps.offers.delisting import clear_held_alert, flag_delisted, update_listed_count
from ingestion.sweeps.offers.storage import lock_offers


@transaction.atomic
def decide_delisting(*, delisting_id: int, approve: bool, acting_user: User, reason: str = "") -> int:
    """Delist the held SKUs if `approve` is set, or keep them listed. Return the number of SKUs delisted.

    Raises Refused if the delisting was already decided, or a later sweep has superseded it.
    """
    require_permission(acting_user, Permission.DECIDE)
    delisting = HeldDelisting.objects.get(pk=delisting_id)
    lock_offers(delisting.source)
    delisting.refresh_from_db()
    if delisting.status != HeldDelisting.Status.PENDING:
        raise Refused(f"Held delisting {delisting.pk} is {delisting.status}, so it can no longer be decided.")
    delisted_count = flag_delisted(delisting) if approve else 0
    delisting.status = HeldDelisting.Status.APPROVED if approve else HeldDelisting.Status.REJECTED
    delisting.decided_by, delisting.decided_at = acting_user, timezone.now()
    delisting.save()
    update_listed_count(delisting.source)
    clear_held_alert(delisting)
    action = f"source.delisting_{delisting.status}"
    audit.record_event(action, actor=acting_user, target=delisting, reason=reason, delisted=delisted_count)
    return delisted_count
