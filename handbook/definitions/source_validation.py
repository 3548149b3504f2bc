"""The rules for the settings of each source type. Each function yields the key at fault, and the cause."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from core.fields.kinds import MAX_NUMBER_DIGITS, FieldKind
from core.fields.paths import parse_path
from handbook.definitions.format import FileSource, HttpSource, KafkaSource, ListDefinition, PulledSource, SqlSource
from handbook.definitions.paths import get_debezium_path
from handbook.definitions.schema import get_input_names

TIMESTAMP_SCALES = (3, 6, 9)
MAX_URL_LENGTH = 2_000
MAX_QUERY_LENGTH = 20_000

_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")


def check_debezium_settings(definition: ListDefinition, source: KafkaSource) -> Iterator[tuple[str, str]]:
    for name, field in definition.fields.items():
        if field.scale is not None and abs(field.scale) > MAX_NUMBER_DIGITS:
            yield f"fields.{name}.scale", f"must be between -{MAX_NUMBER_DIGITS} and {MAX_NUMBER_DIGITS}."
        elif field.kind == FieldKind.TIMESTAMP and field.scale not in (None, *TIMESTAMP_SCALES):
            yield f"fields.{name}.scale", f"must be 3, 6 or 9 for a timestamp; got {field.scale}."
    topics = {"signal_topic": source.signal_topic, "notification_topic": source.notification_topic}
    for option, topic in topics.items() if any(topics.values()) else ():
        if not (source.is_debezium and _TOPIC_NAME.fullmatch(topic)):
            yield (
                f"source.{option}",
                f'must name a topic, as both {" and ".join(topics)} must, with `envelope = "debezium"`.',
            )
        elif topic in (source.topic, *(other for name, other in topics.items() if name != option)):
            yield f"source.{option}", f"must be a topic of its own; got {topic!r}."
    if not source.is_debezium:
        return
    for option in ("root", "deletes"):
        if getattr(source, option):
            yield f"source.{option}", 'must be left out with `envelope = "debezium"`, which implies it.'
    if get_debezium_path(source.paths.get("version", source.version or "")) == ("source", "lsn"):
        yield "source.version", "cannot be the LSN, which falls when the database moves. Leave it out."
    for name in definition.key:
        if source.paths.get(name) == "":
            yield f"source.paths.{name}", "cannot be empty, since the field is part of the key."


def check_pulled_source(definition: ListDefinition, source: PulledSource) -> Iterator[tuple[str, str]]:
    option, columns = ("paths", source.paths) if isinstance(source, HttpSource) else ("columns", source.columns)
    names = get_input_names(definition)
    for name, column in columns.items():
        if name not in (*names, "is_archived" if isinstance(source, FileSource) else None):
            yield f"source.{option}.{name}", f"there is no such field; the fields are {', '.join(names)}."
        elif not column and name in definition.key:
            yield f"source.{option}.{name}", "cannot be empty, since the field is part of the key."
        elif column and option == "paths" and not parse_path(column):
            yield f"source.paths.{name}", f"must be a path; got {column!r}."
    match source:
        case FileSource():
            for key, url in (("url", source.url), *(("other_origins", origin) for origin in source.other_origins)):
                if not _is_valid_url(url):
                    # The URL is not quoted, since it may hold a password.
                    yield f"source.{key}", "must start with https:// or http://, and have no login and no space."
        case HttpSource():
            yield from ((f"source.{key}", "cannot be empty.") for key in ("source", "feed") if not getattr(source, key))
        case SqlSource() if not source.query.strip() or len(source.query) > MAX_QUERY_LENGTH or "\0" in source.query:
            yield "source.query", f"must be one SELECT statement of at most {MAX_QUERY_LENGTH:,} characters."


def _is_valid_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return (
        has_address
        and not re.search(r"[@{]", parts.netloc)
        and " " not in url
        and url.isprintable()
        and len(url) <= MAX_URL_LENGTH
    )
