"""Proposing a column for a field whose name no title equals. A user confirms each proposal on the upload page."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from core.tables.header import normalize_title

MIN_SIMILARITY = 0.85
KEY_SYNONYMS = ("key", "id", "sku", "code", "identifier")
SYNONYMS = {"longitude": ("lon", "lng", "long"), "name": ("title", "label"), "title": ("name", "label")}


def find_exact_title(field_name: str, titles: Sequence[str]) -> str | None:
    """Return the title that equals `field_name`, apart from case and punctuation."""
    if field_name in titles:
        return field_name
    return next((title for title in titles if normalize_title(title) == normalize_title(field_name)), None)


def propose_title(field_name: str, titles: Sequence[str], *, is_key: bool = False) -> str | None:
    """Return the title that most resembles `field_name`, or None if none is close."""
    name = normalize_title(field_name)
    synonyms = KEY_SYNONYMS if is_key else SYNONYMS.get(name, ())
    scores = {title: _score_title(name, normalize_title(title), synonyms) for title in titles}
    return max((title for title in titles if scores[title]), key=scores.__getitem__, default=None)


def _score_title(name: str, title: str, synonyms: Sequence[str]) -> float:
    if title in synonyms:
        return 3 - synonyms.index(title) / len(synonyms)
    if len(name) >= 4 and (title.endswith(name) or title.startswith(name)):
        return 1 + len(name) / len(title)
    if len(title) >= 3 and name.startswith(title):
        return 1 + len(title) / len(name)
    similarity = SequenceMatcher(None, name, title[:100]).ratio()
    return similarity if similarity >= MIN_SIMILARITY else 0
