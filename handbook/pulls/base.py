"""What the readers of all pulled sources share."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from django.contrib.auth.models import User
from msgspec import Raw

from core.errors import Refused
from handbook.definitions.catalog import Catalog
from handbook.definitions.paths import get_default_columns
from handbook.definitions.schema import ListSchema
from handbook.events.messages import Event, Poison

BATCH_SIZE = 5_000

type PulledMessage = Event | Poison
# It ends without an exception only if the source has no further row. Otherwise it raises Refused.
type Batches = Generator[list[PulledMessage]]
# Returns one message for each row.
type EncodedRowReader = Callable[[list[Raw]], list[PulledMessage]]

_encode_json = msgspec.json.Encoder(enc_hook=str).encode


class NotModified(Exception):
    """The source has what the last pull read."""


@dataclass(kw_only=True)
class PullRequest:
    acting_user: User
    secret: str = field(default="", repr=False)
    job_id: int | None = None
    batch_size: int = BATCH_SIZE
    # For a download, and for each fetch of a query.
    timeout_seconds: int = 1_800
    # Called while a reader waits for its source. It may raise.
    on_wait: Callable[[], None] = lambda: None
    # Sent with a download, and then replaced with those for the next one.
    conditional_headers: dict[str, str] = field(default_factory=dict)
    # Of the content that the replica equals, if any. A reader replaces it with that of what it has read.
    content_digest: str = ""
    # Turns batches of encoded rows into messages, and may skip rows: see `UnchangedRowFilter.read_changed_rows`.
    read_encoded_rows: Callable[[Iterator[list[Raw]], EncodedRowReader, int], Iterable[list[PulledMessage]]] = (
        lambda batches, read_rows, seed: map(read_rows, batches)
    )

    def update_digest(self, content_digest: str) -> None:
        """Raises NotModified if the replica already equals the content with this digest."""
        if content_digest == self.content_digest:
            raise NotModified
        self.content_digest = content_digest


def get_columns(catalog: Catalog, schema: ListSchema, renamed: Mapping[str, str]) -> dict[str, str]:
    """By input, the column that fills it: `renamed`, or else its own name. An input renamed to "" is left out."""
    embedded_only = [item.list_name for item in schema.embeddings if catalog.is_embedded_only(item.list_name)]
    columns = get_default_columns(schema, embedded_only) | dict(renamed)
    return {name: column for name, column in columns.items() if column}


def attach_row(message: PulledMessage, row: Any) -> PulledMessage:
    """A dead letter shows the row in place of a Kafka message."""
    if type(message) is Poison:
        message.origin = _encode_json(row)
    return message


def build_missing_columns_error(missing: Iterable[str], present: Iterable[str]) -> Refused:
    return Refused(
        f"The source has no column {', '.join(map(repr, missing))}. Its columns are {', '.join(map(repr, present))}. "
        'Name each field\'s column in `source.columns`, or "" if there is none.',
        code="missing_column",
    )
