from django.contrib.auth.models import User

from core.errors import InvalidInput
from core.jobs.lifecycle import submit
from core.jobs.models import Job
from ingestion.entities.kinds import RECOMPUTATIONS
from ingestion.entities.models import get_entity_type

# One lane, since each builds on those before it: assertions are derived and then resolved, indexed and then matched.
LANE = "recomputations"


def start_recomputation(*, kind: str, entity_type: str | None, acting_user: User, idempotency_key: str = "") -> Job:
    """Queue a recomputation of one type, or of all of them."""
    if kind not in RECOMPUTATIONS:
        raise InvalidInput(f"There is no recomputation named {kind!r}. They are {', '.join(RECOMPUTATIONS)}.")
    name = get_entity_type(entity_type).name if entity_type else None
    return submit(
        kind=RECOMPUTATIONS[kind],
        params={"entity_type": name},
        title=f"{RECOMPUTATIONS[kind].label}: {name or 'all types'}",
        lane=LANE,
        idempotency_key=idempotency_key,
        acting_user=acting_user,
    )
