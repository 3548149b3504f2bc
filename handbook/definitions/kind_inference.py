"""Proposes a field's kind from its name and sample values. In doubt it chooses a kind that keeps the values as text."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from core.fields import kinds
from core.fields.kinds import MAX_TEXT_LENGTH, FieldKind, Parser
from core.fields.paths import format_path
from handbook.definitions.format import FieldDefinition
from handbook.definitions.validation import MAX_FIELD_LENGTH, MAX_PATH_DEPTH

MAX_CODE_LENGTH = 40

_CODE_NAME = re.compile(r"(^|_)(id|key|code|sku|ean|gtin|isbn|zip|postcode|phone|numeric|number|no|parent)(_|$)")
_TEXT_NAME = re.compile(r"(^|_)(name|title|label|description)(_|$)")
# No leading zero or plus sign, which a number would lose, and few enough digits for any consumer's JSON parser.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE]-?[0-9]{1,2})?")
_FLOAT_FORMATTED_ID = re.compile(r"[0-9]+[.,]0+")
_WORD = re.compile(r"[A-Z][a-z]{3,}")
_LANGUAGE = re.compile(r"[a-z]{2}([-_][A-Za-z0-9]{2,8})*|[a-z]{3}([-_][A-Za-z0-9]{2,8})+")


def infer_field(name: str, values: Sequence[Any]) -> FieldDefinition | None:
    """`values` are texts or decoded JSON, and none is empty. Returns None if no kind can hold them."""
    types = set(map(type, values))
    if types & {dict, list}:
        return FieldDefinition(kind=FieldKind.TRANSLATIONS) if types == {dict} else None
    if types == {bool}:
        return FieldDefinition(kind=FieldKind.BOOLEAN)
    if types & {float, Decimal} and types <= {int, float, Decimal}:
        return FieldDefinition(kind=FieldKind.FLOAT)
    texts = set(map(str, values))
    if max(map(len, texts), default=0) > MAX_TEXT_LENGTH:
        return FieldDefinition(kind=FieldKind.TEXT, max_length=MAX_FIELD_LENGTH)
    kind = _infer_kind(name, texts) if texts else FieldKind.TEXT
    # A text field rejects a JSON number.
    return FieldDefinition(kind=FieldKind.IDENTIFIER if kind == FieldKind.TEXT and int in types else kind)


def is_code_name(name: str) -> bool:
    """Whether a field of this name holds codes, even if they look like numbers."""
    return bool(_CODE_NAME.search(name))


def flatten_object(document: dict[str, Any]) -> dict[str, Any]:
    """The values of a JSON object by path. An object whose keys are all language codes stays whole."""
    flat = dict(_iter_leaves(document, ()))
    return {format_path(path): value for path, value in flat.items()}


def _iter_leaves(document: dict[str, Any], parent_path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in document.items():
        path = (*parent_path, name)
        if not name or '"' in name or value is None or value == {}:
            continue
        if type(value) is dict and len(path) < MAX_PATH_DEPTH and not _is_translations(value):
            yield from _iter_leaves(value, path)
        else:
            yield path, value


def _is_translations(value: dict[str, Any]) -> bool:
    return value.keys() != {"id"} and all(_LANGUAGE.fullmatch(key) and type(text) is str for key, text in value.items())


def _infer_kind(name: str, texts: set[str]) -> FieldKind:
    words = {text.lower() for text in texts}
    if words <= {"true", "false"} or words in ({"yes", "no"}, {"y", "n"}):
        return FieldKind.BOOLEAN
    if not is_code_name(name):
        if all(map(_INTEGER.fullmatch, texts)):
            return FieldKind.INTEGER
        if all(map(_DECIMAL.fullmatch, texts)):
            return FieldKind.NUMBER
    if _parses_all(kinds.parse_date, texts):
        return FieldKind.DATE
    if _parses_all(kinds.parse_datetime, texts):
        return FieldKind.TIMESTAMP
    if all(text.startswith("{") for text in texts) and _parses_all(kinds.parse_translations, texts):
        return FieldKind.TRANSLATIONS
    # A load rejects `82.0` as an identifier.
    if _TEXT_NAME.search(name) or any(map(_FLOAT_FORMATTED_ID.fullmatch, texts)):
        return FieldKind.TEXT
    is_short = all(len(text) <= MAX_CODE_LENGTH for text in texts)
    looks_like_words = any(" " in text for text in texts) or 2 * sum(map(bool, map(_WORD.fullmatch, texts))) > len(
        texts
    )
    return FieldKind.IDENTIFIER if is_short and (is_code_name(name) or not looks_like_words) else FieldKind.TEXT


def _parses_all(parse: Parser, texts: set[str]) -> bool:
    try:
        for text in texts:
            parse(text)
    except ValueError:
        return False
    return True
