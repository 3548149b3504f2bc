"""Stops events from setting one field to null on much of a list, as a renamed upstream column would."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from handbook.definitions.schema import Values
from handbook.events.messages import RejectionReason

FIELD_CLEARED = "field_cleared"
# Within PERIOD, a field may be cleared on MIN_CLEARED_COUNT entries, or on this share of those that have a value.
MIN_CLEARED_COUNT = 20
MAX_CLEARED_SHARE = 0.1
PERIOD = timedelta(hours=24)


class ClearingGuard:
    def __init__(self, load_state: Callable[[], dict[str, Any]], now: datetime) -> None:
        """`load_state` returns `ListState.cleared_fields`. It is called only if an event clears a field."""
        self._load_state = load_state
        self._now = now
        self.state: dict[str, Any] | None = None
        self.exceeded_fields: set[str] = set()

    def check_event(self, old: Values, new: Values, count_filled: Callable[[str], int]) -> RejectionReason | None:
        """Count the fields that `new` clears, or return why it must be rejected.

        `count_filled(field)` is the number of entries that have a value in that field.
        """
        periods = {
            name: self._get_period(name) for name, value in new.items() if value is None and old[name] is not None
        }
        for name, period in periods.items():
            if period["count"] >= MIN_CLEARED_COUNT and "limit" not in period:
                period["limit"] = int(MAX_CLEARED_SHARE * (count_filled(name) + period["count"]))
            if "limit" in period and period["count"] >= period["limit"]:
                period["is_exceeded"] = True
                self.exceeded_fields.add(name)
                text = (
                    f"`{name}` is empty, and has lately been cleared on {period['count']:,} other entries. If the "
                    "source renamed it, correct its path and replay. If it is meant, acknowledge that in the replay."
                )
                return RejectionReason(FIELD_CLEARED, text, name)
        for period in periods.values():
            period["count"] += 1
        return None

    def _get_period(self, name: str) -> dict[str, Any]:
        if self.state is None:
            self.state = self._load_state()
        period: dict[str, Any] | None = self.state.get(name)
        if not period or (not period.get("is_exceeded") and period["started_at"] < (self._now - PERIOD).timestamp()):
            period = self.state[name] = {"started_at": self._now.timestamp(), "count": 0}
        return period
