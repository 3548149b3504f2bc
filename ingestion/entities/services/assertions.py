"""Withdrawing assertions."""

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from core import audit
from core.accounts.roles import Permission, require_permission
from core.db.locks import try_acquire_lock
from core.db.sql import Statements
from core.errors import Refused
from ingestion.entities.models import Assertion, RecordSource

sql = Statements("ingestion.entities")

MAX_AUDITED_ASSERTIONS = 100
DELETE_BATCH_SIZE = 10_000


@transaction.atomic
def withdraw_assertions(*, assertions: QuerySet[Assertion], acting_user: User, reason: str = "") -> int:
    """Delete `assertions` and their relationships, and return how many there were.

    Raises `Refused` if one is derived, since the next backfill would restore it, or if a job is using its source.
    """
    require_permission(acting_user, Permission.OPERATE)
    assertions = assertions.order_by().prefetch_related(None)
    if derived := assertions.filter(is_derived=True).first():
        raise Refused(
            f"“{derived}” is derived from the attribute {derived.kind}. "
            "Load a file that changes that value, then run assertion_backfill."
        )
    total = 0
    for entity_type_id, source_name in assertions.values_list("entity_type_id", "source").distinct():
        if not try_acquire_lock(source_name, namespace=entity_type_id):
            raise Refused(f"A job is using the source {source_name}. Try again when it has ended.")
        selected = assertions.filter(entity_type=entity_type_id, source=source_name)
        examples = [str(assertion) for assertion in selected[:MAX_AUDITED_ASSERTIONS]]
        count = 0
        while ids := list(selected.values_list("pk", flat=True)[:DELETE_BATCH_SIZE]):
            count += sql.execute("delete_assertions", ids=ids)
        source = RecordSource.objects.get(entity_type=entity_type_id, name=source_name)
        audit.record_event(
            "assertion.withdrawn", actor=acting_user, target=source, reason=reason, count=count, examples=examples
        )
        total += count
    return total
