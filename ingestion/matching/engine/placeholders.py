"""Values that stand for a missing value. The patterns are valid for both `re` and Polars."""

import re

_PUNCTUATION = r"[\W_]*"
# Phrases that are not a real value of any attribute.
_PHRASES = (
    "n ?/ ?a|unknown|unspecified|undefined|does ?not ?apply|not ?(?:available|applicable|known|provided|specified)"
    "|no ?(?:data|value)"
)
# These can be a real name or category, such as the surname Null, but are not a real identifier.
_IDENTIFIER_PHRASES = (
    r"n\W*a|none|null|nil|nan|no|missing|empty|blank|tb[acd]|unk|various|x[\Wx]*x|0[\W0]*|9[\W9]{6,}9|(?:0?123456789)0?"
)

PLACEHOLDER_PATTERN = rf"(?i)^{_PUNCTUATION}(?:{_PHRASES}){_PUNCTUATION}$"
IDENTIFIER_PLACEHOLDER_PATTERN = rf"(?i)^{_PUNCTUATION}(?:{_PHRASES}|{_IDENTIFIER_PHRASES}){_PUNCTUATION}$"
# Longer values are not matched with `re`, which backtracks.
MAX_PLACEHOLDER_LENGTH = 40


def is_placeholder(value: str, *, is_identifier: bool) -> bool:
    """Return whether `value` has no letter or digit, or matches the pattern for its kind of attribute."""
    if not any(map(str.isalnum, value)):
        return True
    pattern = IDENTIFIER_PLACEHOLDER_PATTERN if is_identifier else PLACEHOLDER_PATTERN
    return len(value) <= MAX_PLACEHOLDER_LENGTH and re.match(pattern, value) is not None
