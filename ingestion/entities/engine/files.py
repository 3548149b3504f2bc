"""The two kinds of file that can be loaded: records, and relationships."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

import polars as pl

from core.errors import InvalidInput
from core.tables.header import format_names
from core.tables.options import ReadOptions
from core.tables.proposals import find_exact_title
from core.tables.reader import read_titles
from core.tables.rows import RowReader
from core.tables.schema import FileField, FileSchema
from core.tables.values import accept_cells, reject_values
from ingestion.entities.engine.validation import AttributeRules, check_keys
from ingestion.entities.models import DEFAULT_KEY_COLUMN, MAX_SOURCE_LENGTH, EntityType

MAX_KIND_LENGTH = 50


class RecordFile(RowReader):
    def __init__(
        self, file: IO[bytes], entity_type: EntityType, source: str, options: ReadOptions, *, update: bool
    ) -> None:
        self.rules = AttributeRules(list(entity_type.attributes.all()))
        self.attribute_names = [attribute.name for attribute in self.rules.attributes]
        self.is_update = update
        self.source_has_records = entity_type.records.filter(source=source).exists()
        schema = replace(
            _build_record_schema(entity_type, self.rules),
            allows_partial_rows=update or self.source_has_records,
            allows_not_given=update,
        )
        if schema.key_fields[0] not in (DEFAULT_KEY_COLUMN, *options.columns) and not options.key_columns:
            options = replace(options, key_columns=[DEFAULT_KEY_COLUMN])
        super().__init__(file, schema, options)
        if not self.table.mapping.keys() & self.attribute_names:
            names = format_names(self.attribute_names)
            raise InvalidInput(f"The file has a column for none of the attributes of {entity_type}: {names}.")


class RelationshipFile(RowReader):
    def __init__(self, file: IO[bytes], entity_type: EntityType, options: ReadOptions) -> None:
        super().__init__(file, _build_relationship_schema(entity_type), replace(options, key_columns=[]))


def open_file(
    file: IO[bytes], entity_type: EntityType, source: str, options: ReadOptions, *, update: bool
) -> RecordFile | RelationshipFile:
    """A file holds records, unless it lacks their columns and has `from`, `kind` and `to`. Raises `InvalidInput`."""
    try:
        return RecordFile(file, entity_type, source, options, update=update)
    except InvalidInput:
        if not update:
            with suppress(InvalidInput):
                return RelationshipFile(file, entity_type, options)
        raise


def choose_schema(file: IO[bytes], entity_type: EntityType, options: ReadOptions, *, update: bool) -> FileSchema:
    """Return the fields to map the file's columns to: those of a relationship if it has them and no key column."""
    records = _build_record_schema(entity_type, AttributeRules(list(entity_type.attributes.all())))
    titles: list[str] = []
    # The page reports an unreadable header itself, and offers the saved mappings, which may name its encoding.
    with suppress(InvalidInput):
        titles = read_titles(file, records, options)
    has_key, *has_columns = (find_exact_title(name, titles) for name in (DEFAULT_KEY_COLUMN, "from", "kind", "to"))
    return _build_relationship_schema(entity_type) if all(has_columns) and not (has_key or update) else records


def _build_record_schema(entity_type: EntityType, rules: AttributeRules) -> FileSchema:
    key = FileField(entity_type.get_key_field(), "identifier", required=True, check=check_keys)
    fields = [key, *map(rules.build_field, rules.attributes)]
    return FileSchema(scope=entity_type.mapping_scope, fields=fields, key_fields=[key.name])


def _build_relationship_schema(entity_type: EntityType) -> FileSchema:
    is_unknown_type = ~pl.col("value").is_in(list(EntityType.objects.values_list("name", flat=True)))
    fields = [
        FileField("from", "reference", required=True, check=check_keys),
        FileField("kind", required=True, check=partial(_check_length, MAX_KIND_LENGTH)),
        FileField("to", "reference", required=True, check=check_keys),
        FileField(
            "to_type", check=lambda cells: reject_values(accept_cells(cells), is_unknown_type, "is not an entity type.")
        ),
        FileField("to_source", check=partial(_check_length, MAX_SOURCE_LENGTH)),
    ]
    return FileSchema(scope=entity_type.mapping_scope, fields=fields)


def _check_length(max_length: int, cells: pl.Series) -> pl.DataFrame:
    is_too_long = pl.col("value").str.len_chars() > max_length
    return reject_values(accept_cells(cells), is_too_long, f"has more than {max_length} characters.")
