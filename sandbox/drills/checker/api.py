"""What the API answered."""

from collections.abc import Iterator

from sandbox.drills.checker.observed_state import ObservedState
from sandbox.drills.operation_log import OperationLog


def check_the_api_succeeds_or_returns_503(log: OperationLog, observed: ObservedState) -> Iterator[str]:
    yield from log.unexpected_responses
    for status in log.locked_write_statuses:
        if status != 503:
            yield f"A write returned {status} while its list's lock was held."
