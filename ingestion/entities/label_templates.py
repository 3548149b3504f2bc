"""The template that a record's label is built from."""

import string

from core.errors import InvalidInput


def parse_label_template(template: str) -> list[tuple[str, str | None]]:
    """Return each literal part with the field name that follows it. Raises `InvalidInput` for a malformed template."""
    if any(character < " " for character in template):
        raise InvalidInput("The label cannot hold a line break or another control character.")
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise InvalidInput(f"The label's braces do not pair up: {error}.") from error
    if any(format_spec or conversion for _, _, format_spec, conversion in parts):
        raise InvalidInput("The label's braces hold only an attribute's name, such as {title}.")
    return [(text, name) for text, name, _, _ in parts]
