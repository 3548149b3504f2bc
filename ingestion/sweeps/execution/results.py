"""What a fetch error means for the source's registry status."""

from ingestion.sweeps.fetching.failures import FatalFetchError, FetchError, NoUsableKeyError, RateLimitExceededError
from sources.results import CollectionResult

# An hourly rate limit is waited for. A longer wait stops the collection with RateLimitExceededError.
MAX_RATE_LIMIT_WAIT_SECONDS = 3700


def build_failure_result(error: FetchError, *, message: str = "", customer: str = "") -> CollectionResult | None:
    """Return None for a local rate limit and for the loss of a customer's keys, which are not faults of the source."""
    if isinstance(error, RateLimitExceededError) or (customer and isinstance(error, NoUsableKeyError)):
        return None
    is_restricted = isinstance(error, FatalFetchError) and error.access_restricted
    return CollectionResult(error=message or str(error), access_restricted=is_restricted)
