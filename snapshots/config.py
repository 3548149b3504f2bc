"""The settings that determine a snapshot's bytes, and the day numbering that they define."""

import datetime as dt
import hashlib
import re
from enum import StrEnum
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
import orjson
from django.conf import settings

from core.errors import InvalidInput


class Dataset(StrEnum):
    ORDERS = "orders"
    HANDBOOK = "handbook"


# Increment a version with any change to the data set's bytes, so that old inventories do not report mismatches.
GENERATOR_VERSIONS = {Dataset.ORDERS: 1, Dataset.HANDBOOK: 1}

# Order numbers must fit in seven digits on the peak day, or ids would not sort as text.
MAX_ORDERS_PER_DAY = 5_000_000
MAX_SEED = 2**53
MIN_DATE, MAX_DATE = dt.date(1970, 1, 1), dt.date(2999, 12, 31)


class SnapshotConfig(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Stored as `world` in inventories and job parameters. Field names and their order determine `fingerprint`."""

    dataset: Dataset
    generator: int
    start_date: dt.date
    time_zone: str
    seed: int | None = None
    orders_per_day: int | None = None
    # One list of the handbook, which is then a data set of its own. None means every list.
    list_name: str | None = msgspec.field(default=None, name="list")

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.time_zone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise InvalidInput(
                f"{self.time_zone!r} is not a time zone. Set REFDESK_SNAPSHOT_TIME_ZONE to a name like Europe/Berlin."
            ) from None
        if not MIN_DATE <= self.start_date <= MAX_DATE:
            raise InvalidInput(
                f"REFDESK_SNAPSHOT_START_DATE must be from {MIN_DATE} to {MAX_DATE}; got {self.start_date}."
            )
        if self.dataset == Dataset.HANDBOOK:
            if (self.seed, self.orders_per_day) != (None, None):
                raise InvalidInput("seed and orders_per_day apply only to orders; the data set is handbook.")
            # The name becomes part of a file name, and an inventory file can hold any text.
            if self.list_name is not None and not re.fullmatch(r"\w+", self.list_name, re.ASCII):
                raise InvalidInput(f"list must be the name of a list; got {self.list_name!r}.")
        elif self.list_name is not None:
            raise InvalidInput("list applies only to the handbook; the data set is orders.")
        elif self.seed is None or not 0 <= self.seed <= MAX_SEED:
            raise InvalidInput(f"The seed must be an integer from 0 to {MAX_SEED}; got {self.seed}.")
        elif not 1 <= (self.orders_per_day or 0) <= MAX_ORDERS_PER_DAY:
            raise InvalidInput(f"orders_per_day must be from 1 to {MAX_ORDERS_PER_DAY:,}; got {self.orders_per_day}.")

    @classmethod
    def from_settings(
        cls,
        dataset: Dataset,
        *,
        seed: int | None = None,
        orders_per_day: int | None = None,
        list_name: str | None = None,
    ) -> Self:
        if dataset == Dataset.ORDERS:
            seed = settings.REFDESK_SNAPSHOT_SEED if seed is None else seed
            orders_per_day = settings.REFDESK_SNAPSHOT_ORDERS_PER_DAY if orders_per_day is None else orders_per_day
        try:
            start_date = dt.date.fromisoformat(settings.REFDESK_SNAPSHOT_START_DATE)
        except ValueError:
            raise InvalidInput(
                f"REFDESK_SNAPSHOT_START_DATE must be YYYY-MM-DD; got {settings.REFDESK_SNAPSHOT_START_DATE!r}."
            ) from None
        return cls(
            dataset=dataset,
            generator=GENERATOR_VERSIONS[dataset],
            start_date=start_date,
            time_zone=settings.REFDESK_SNAPSHOT_TIME_ZONE,
            seed=seed,
            orders_per_day=orders_per_day,
            list_name=list_name,
        )

    @classmethod
    def from_name(cls, name: str) -> Self:
        """The configured data set whose `name` this is."""
        dataset, _, list_name = name.partition(".")
        return cls.from_settings(Dataset(dataset), list_name=list_name or None)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return msgspec.convert(values, cls)

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def __str__(self) -> str:
        parts = (f"{name.replace('_', ' ')} {value}" for name, value in self.to_json().items() if name != "dataset")
        return f"{self.dataset} ({', '.join(parts)})"

    @property
    def name(self) -> str:
        """`orders`, `handbook` or `handbook.<list>`: the data set in file names, switches, jobs and metrics."""
        return f"{self.dataset}.{self.list_name}" if self.list_name else str(self.dataset)

    @property
    def topic(self) -> str:
        if self.list_name:
            return f"{settings.SNAPSHOT_LIST_TOPIC_PREFIX}{self.list_name}.v1"
        return str(settings.SNAPSHOT_TOPICS[self.dataset])

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(orjson.dumps(self.to_json())).hexdigest()[:16]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    def get_date(self, day: int) -> dt.date:
        return self.start_date + dt.timedelta(days=day)

    def get_day(self, date: dt.date) -> int:
        return (date - self.start_date).days

    def get_day_at(self, timestamp: dt.datetime) -> int:
        return self.get_day(timestamp.astimezone(self.zone).date())

    def get_day_end(self, day: int) -> dt.datetime:
        """Return the local midnight that ends `day`, in UTC.

        If a time zone transition skips midnight, this is the transition. If midnight repeats, it is the first one.
        """
        return dt.datetime.combine(self.get_date(day + 1), dt.time(), self.zone).astimezone(dt.UTC)

    def get_file_name(self, day: int) -> str:
        return f"{self.name}-{self.get_date(day)}.jsonl"

    def parse_day(self, text: str) -> int:
        """Parse `text`, a date or a day number, into a day number. Raises InvalidInput if it is neither."""
        try:
            return int(text) if re.fullmatch(r"\s*-?[0-9]{1,7}\s*", text) else self.get_day(dt.date.fromisoformat(text))
        except ValueError:
            raise InvalidInput(
                f"{text!r} is not a day. Give a date as YYYY-MM-DD, or a number counted from 0."
            ) from None
