"""Each value of a unique field belongs to at most one unarchived entry."""

from handbook.definitions.schema import ListSchema, Values
from handbook.events.messages import RejectionReason
from handbook.keys import get_external_id
from handbook.replica.rows import Batch, Row

CODE_TAKEN = "code_taken"


def find_taken_values(schema: ListSchema, batch: Batch, key: str, values: Values) -> RejectionReason | None:
    """The reason why `key` cannot have `values` while unarchived, or None if it can."""
    taken = {
        name: owner
        for name in schema.unique_fields
        if values[name] is not None and (owner := batch.owners.get(schema.build_tag(name, values[name]), key)) != key
    }
    if not taken:
        return None
    sentences = (
        f"`{name}` {values[name]} belongs to {describe_row(schema, batch.rows[owner])}, which is not archived."
        for name, owner in taken.items()
    )
    return RejectionReason(CODE_TAKEN, " ".join(sentences), next(iter(taken)), tuple(dict.fromkeys(taken.values())))


def release_values(schema: ListSchema, batch: Batch, row: Row) -> None:
    for tag in schema.get_unique_tags(row.values or {}):
        if batch.owners.get(tag) == row.key:
            del batch.owners[tag]


def claim_values(schema: ListSchema, batch: Batch, row: Row) -> None:
    batch.owners.update(dict.fromkeys(schema.get_unique_tags(row.values or {}), row.key))


def describe_row(schema: ListSchema, row: Row) -> str:
    external_id = get_external_id(row.key)
    return f"{schema.get_display_name(external_id, row.values or {})} ({schema.name} {external_id})"
