"""Adds the lists that exist now to the API's description."""

from typing import Any

from core.fields.kinds import FieldKind
from handbook.definitions.catalog import get_catalog
from handbook.definitions.schema import ListSchema
from handbook.replica.lookup import get_filter_names

_JSON_SCHEMAS: dict[FieldKind, dict[str, Any]] = {
    FieldKind.INTEGER: {"type": "integer"},
    FieldKind.FLOAT: {"type": "number"},
    FieldKind.NUMBER: {"type": "string", "format": "decimal"},
    FieldKind.BOOLEAN: {"type": "boolean"},
    FieldKind.DATE: {"type": "string", "format": "date"},
    FieldKind.TIMESTAMP: {"type": "string", "format": "date-time"},
    FieldKind.TRANSLATIONS: {"type": "object", "additionalProperties": {"type": "string"}},
}


def describe_lists(description: dict[str, Any]) -> None:
    """Give each `{type}` its values, each list its entry's schema, and the search route the lists' filters."""
    catalog = get_catalog()
    components = description["components"]["schemas"]
    base = components["EntryOut"]
    components |= {f"Entry.{schema.name}": _describe_entry(schema, base) for schema in catalog.values()}
    components["EntryOut"] = {"anyOf": [{"$ref": f"#/components/schemas/Entry.{name}"} for name in catalog]}
    names_by_filter: dict[str, list[str]] = {}
    for schema in catalog.values():
        for name in get_filter_names(schema):
            names_by_filter.setdefault(name, []).append(schema.name)
    for path, operations in description["paths"].items():
        for operation in operations.values():
            parameters = operation["parameters"] = [dict(item) for item in operation.get("parameters", [])]
            for parameter in parameters:
                if (parameter["name"], parameter["in"]) == ("type", "path"):
                    parameter["schema"] = {"type": "string", "enum": list(catalog)}
            if operation["operationId"].endswith("lookup_search_entries") and "{type}" in path:
                parameters += [
                    {
                        "name": name,
                        "in": "query",
                        "schema": {"type": "string"},
                        "description": f"For {', '.join(names)}.",
                    }
                    for name, names in names_by_filter.items()
                ]


def _describe_entry(schema: ListSchema, base: dict[str, Any]) -> dict[str, Any]:
    properties = dict(base["properties"])
    for name, field in schema.fields.items():
        json_schema = _JSON_SCHEMAS.get(field.kind, {"type": "string"})
        properties[name] = json_schema if field.required else {"anyOf": [json_schema, {"type": "null"}]}
    return {
        "title": schema.title,
        "type": "object",
        "properties": properties,
        "required": [*base["required"], *schema.fields],
    }
