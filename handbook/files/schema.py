"""A list's fields as the columns of a table file. This module does not import Polars."""

from core.tables.schema import FileField, FileSchema
from handbook.definitions.schema import ListSchema
from handbook.services.loads import get_mapping_scope

ARCHIVED_COLUMN = "is_archived"


def build_file_schema(schema: ListSchema, *, allows_partial_rows: bool = False) -> FileSchema:
    """With `allows_partial_rows`, the file needs only the key's columns, and stored entries supply the rest."""
    fields = [FileField(item.name, item.kind.value, item.is_required) for item in schema.inputs.values()]
    return FileSchema(
        scope=get_mapping_scope(schema.name),
        fields=[*fields, FileField(ARCHIVED_COLUMN, "boolean")],
        key_fields=schema.definition.key,
        allows_partial_rows=allows_partial_rows,
        export_titles=["replica_version", "id", ARCHIVED_COLUMN],
    )
