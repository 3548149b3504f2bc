"""The names and placeholders in Debezium's change events."""

import base64
from typing import Any

from core.fields.paths import JsonPath, resolve_path

SNAPSHOT_READ, CREATE, UPDATE, DELETE, TRUNCATE = "r", "c", "u", "d", "t"
ROW_OPERATIONS = (SNAPSHOT_READ, CREATE, UPDATE)
# On the delete that stands for the update of a key.
NEW_KEY_HEADER = "__debezium.newkey"

# Stands for a large value that an update left unchanged, and that is therefore not in PostgreSQL's log.
UNAVAILABLE = "__debezium_unavailable_value"
UNAVAILABLE_BYTES = UNAVAILABLE.encode()
UNAVAILABLE_BASE64 = base64.b64encode(UNAVAILABLE_BYTES)
# In text, binary, array and hstore columns.
_PLACEHOLDERS = (
    UNAVAILABLE,
    UNAVAILABLE_BYTES,
    UNAVAILABLE_BASE64.decode(),
    [UNAVAILABLE],
    {UNAVAILABLE: UNAVAILABLE},
    f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}',
)


def is_change_event(document: Any) -> bool:
    return type(document) is dict and {"op", "after", "source"} <= document.keys()


def is_unavailable(document: Any, path: JsonPath) -> bool:
    """Whether the value at `path`, or one that contains it, is the placeholder."""
    return any(resolve_path(document, path[:length]) in _PLACEHOLDERS for length in range(1, len(path) + 1))
