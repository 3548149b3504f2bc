"""Where each input of a list lies in its source's messages."""

from collections.abc import Collection, Mapping

from core.fields.paths import JsonPath, parse_path
from handbook.definitions.format import KafkaSource
from handbook.definitions.schema import METADATA_INPUTS, ListSchema


def get_input_paths(schema: ListSchema, source: KafkaSource, embedded_only: Collection[str]) -> dict[str, JsonPath]:
    """By default an input is under its own name, and an embedded entry in an object that is named after its list.

    `embedded_only` names the embedded lists that have no source of their own.
    """
    given_paths = ({} if source.version is None else {"version": source.version}) | source.paths
    if source.is_debezium:
        columns = get_default_columns(schema, embedded_only) | given_paths
        return {name: get_debezium_path(column) for name, column in columns.items() if parse_path(column)}
    default_paths: dict[str, JsonPath] = {name: (name,) for name in schema.inputs}
    for embedding in schema.embeddings:
        default_paths[embedding.field_name] = (embedding.list_name, "id")
        for target_name, name in embedding.input_by_field.items():
            if name in embedding.own_inputs:
                default_paths[name] = (embedding.list_name, target_name)
    paths = {name: parse_path(source.root) + path for name, path in default_paths.items()}
    paths |= {name: parse_path(path) for name, path in given_paths.items()}
    return {name: path for name, path in paths.items() if path}


def get_key_paths(schema: ListSchema, source: KafkaSource, paths: Mapping[str, JsonPath]) -> dict[str, JsonPath]:
    """The path of each key field in a message's key. Debezium and a registered schema name them as in the row."""
    is_named_as_in_row = source.is_debezium or source.format != "json"
    defaults = {name: path[-1:] for name, path in paths.items()} if is_named_as_in_row else {}
    return {
        name: parse_path(source.key_paths.get(name, "")) or defaults.get(name, (name,))
        for name in schema.definition.key
    }


def get_default_columns(schema: ListSchema, embedded_only: Collection[str]) -> dict[str, str]:
    """The inputs that a table is expected to have, each in the column of its own name."""
    optional = [name for item in schema.embeddings if item.list_name not in embedded_only for name in item.own_inputs]
    return {name: name for name in schema.inputs if name not in (*METADATA_INPUTS, *optional)}


def get_debezium_path(column: str) -> JsonPath:
    """A path is relative to the row, unless it leads into the change event's `after` or `source`."""
    path = parse_path(column)
    return path if path[1:] and path[0] in ("after", "source") else ("after", *path)
