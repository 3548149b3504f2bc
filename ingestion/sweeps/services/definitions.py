"""Adding or changing a source from a TOML file."""

import re
import tomllib

import msgspec
from django.contrib.auth.models import User

from core.errors import InvalidInput
from ingestion.entities.models import get_entity_type
from ingestion.sweeps.connector_config import configure_source
from sources.models import Source


class _SourceFields(msgspec.Struct):
    name: str
    base_url: str
    platform: str = "http"
    obey_robots: bool = False
    entity_type: str = ""


_FIELD_NAMES = _SourceFields.__struct_fields__
_FIELD_LINE = re.compile(rf"^[ \t]*(?:{'|'.join(_FIELD_NAMES)})[ \t]*=.*\n?", re.MULTILINE)
_TABLE_HEADER = re.compile(r"^[ \t]*\[|\Z", re.MULTILINE)


def define_source(*, text: str, acting_user: User) -> tuple[Source, bool]:
    """Add or replace the source that `text` defines, and return it with whether it is new.

    `text` is the connector's settings with the source's own fields as top-level keys. Raises InvalidInput.
    """
    try:
        document = tomllib.loads(text)
        fields = msgspec.convert(document, _SourceFields)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"The definition is not valid TOML: {error}.") from None
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{error}. `name` and `base_url` must be text, above the first [table].") from None
    source = Source.objects.filter(name=fields.name).first() or Source(name=fields.name)
    is_new = source.pk is None
    source.platform, source.base_url, source.obey_robots = fields.platform, fields.base_url, fields.obey_robots
    entity_type = get_entity_type(fields.entity_type) if fields.entity_type else None
    configure_source(source=source, text=_remove_source_fields(text), entity_type=entity_type, acting_user=acting_user)
    return source, is_new


def _remove_source_fields(text: str) -> str:
    """Return the connector's settings as they were written, with their comments."""
    first_table = next(_TABLE_HEADER.finditer(text)).start()
    return (_FIELD_LINE.sub("", text[:first_table]) + text[first_table:]).lstrip("\n")
