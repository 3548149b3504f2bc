"""What a message's schema says about its values, in one form for every format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from core.fields.kinds import FieldKind
from core.fields.paths import JsonPath


@dataclass(eq=False, slots=True)
class SchemaNode:
    # The field kind that holds this value, or None if none does.
    kind: FieldKind | None = None
    # The name of the encoding that the deserializer leaves in place: see `logical_types`.
    logical_type: str = ""
    scale: int = 0
    is_nullable: bool = True
    has_default: bool = False
    fields: dict[str, SchemaNode] = field(default_factory=dict)

    def find_node(self, path: JsonPath) -> SchemaNode | None:
        node: SchemaNode | None = self
        for segment in path:
            node = node and node.fields.get(segment)
        return node


# A deserialized key or value, and its schema if it has one.
type Document = tuple[Any, SchemaNode | None]
type Deserializer = Callable[[bytes], Document]


class UnreadableMessage(Exception):
    """The bytes cannot be deserialized. `code` and the message become a dead letter's reason."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code
