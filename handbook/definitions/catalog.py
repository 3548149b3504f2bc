"""All lists, compiled. Each process caches the catalog, and checks its revision in PostgreSQL before each use."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from uuid import UUID

import msgspec
from django.conf import settings

from core.db.sql import open_raw_cursor
from core.errors import NotFound
from handbook.definitions.format import ListDefinition, load_built_in_definitions
from handbook.definitions.mapping import get_mapping_file
from handbook.definitions.schema import ListSchema

_SELECT_REVISION = "SELECT revision FROM handbook_catalogrevision"
_SELECT_DEFINITIONS = "SELECT definition FROM handbook_referencelist ORDER BY position"


class Catalog(Mapping[str, ListSchema]):
    """Lists by name, in the order of their creation, with the mapping file applied."""

    def __init__(self, definitions: Iterable[ListDefinition], revision: UUID | None = None) -> None:
        mapping_file = get_mapping_file()
        self.revision = revision
        self.consumer_group = mapping_file.shared.group
        self.definitions = {definition.name: mapping_file.apply_to(definition) for definition in definitions}
        self._schemas = {name: ListSchema(item, self.definitions) for name, item in self.definitions.items()}

    # A catalog is identified by the object, so that it can be a cache key.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, name: str) -> ListSchema:
        return self._schemas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._schemas)

    def __len__(self) -> int:
        return len(self._schemas)

    def get_list(self, name: str) -> ListSchema:
        """Raises NotFound for a name that no list has."""
        if name not in self._schemas:
            raise NotFound(f"There is no list named {name!r}. The lists are {', '.join(list(self)[:30])}.")
        return self._schemas[name]

    @cached_property
    def enabled_lists(self) -> list[ListSchema]:
        return [schema for schema in self.values() if schema.definition.enabled]

    @cached_property
    def list_by_topic(self) -> dict[str, ListSchema]:
        """The source topics to consume."""
        return {schema.topic: schema for schema in self.enabled_lists if schema.topic}

    @cached_property
    def referrers(self) -> dict[str, list[tuple[ListSchema, str]]]:
        """By list, each list and field that refers to it."""
        referrers: dict[str, list[tuple[ListSchema, str]]] = {name: [] for name in self}
        for schema in self.values():
            for field_name, target in schema.references.items():
                referrers[target].append((schema, field_name))
        return referrers

    def get_hosts(self, name: str) -> list[ListSchema]:
        """The lists inside whose entries this list's entries arrive."""
        return [schema for schema, field_name in self.referrers[name] if schema.fields[field_name].embeds]

    def is_embedded_only(self, name: str) -> bool:
        return self[name].definition.source is None and bool(self.get_hosts(name))

    def get_feeding_lists(self, name: str) -> list[ListSchema]:
        """The lists whose messages state this list's entries: itself, or its hosts."""
        return self.get_hosts(name) if self.is_embedded_only(name) else [self[name]]

    def get_source_topics(self, names: Iterable[str]) -> list[str]:
        schemas = (schema for name in names for schema in self.get_feeding_lists(name))
        return list(dict.fromkeys(schema.topic for schema in schemas if schema.topic in self.list_by_topic))

    def get_affected_lists(self, names: Iterable[str]) -> set[str]:
        """The lists that a write to `names` can change: through an embedded entry, or by releasing waiting rows."""
        affected: set[str] = set()
        remaining = set(names)
        while remaining:
            affected.add(name := remaining.pop())
            remaining |= {schema.name for schema, _ in self.referrers[name]} - affected
            remaining |= {embedding.list_name for embedding in self[name].embeddings} - affected
        return affected

    def get_run_group(self, name: str) -> set[str]:
        """The lists that share one active run with this one. The built-in lists count as one."""
        built_in = load_built_in_definitions().keys()
        return set(built_in) if name in built_in else {name}


def get_catalog() -> Catalog:
    with open_raw_cursor() as cursor:
        [(revision,)] = cursor.execute(_SELECT_REVISION, prepare=True).fetchall()
    return _load_catalog(revision, settings.HANDBOOK_MAPPING)


def decode_definition(text: str) -> ListDefinition:
    return msgspec.json.decode(text, type=ListDefinition)


@lru_cache(maxsize=4)
def _load_catalog(revision: UUID, _mapping_path: str) -> Catalog:
    # A change that commits between the two statements is cached under the previous revision, which is never used again.
    with open_raw_cursor() as cursor:
        rows = cursor.execute(_SELECT_DEFINITIONS).fetchall()
    return Catalog((decode_definition(text) for (text,) in rows), revision)
