"""The comparison rule: whatever the release returned is still returned, with the same value."""

import re
from datetime import datetime

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
NEW_TIMESTAMP = "<after the upgrade>"


def find_differences(expected, actual, path=""):
    """Yield a message for each difference. An object in `actual` may have additional keys; an array must be equal."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}[{key!r}]")
            else:
                yield f"{path}[{key!r}]: expected {value!r}, but the key is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(expected_item, actual_item, f"{path}[{index}]")
    elif type(expected) is not type(actual) or expected != actual:
        yield f"{path}: expected {expected!r}, got {actual!r}"


def remove_keys(value, *keys):
    """Return a copy of the JSON `value` without `keys`, at any depth."""
    match value:
        case dict():
            return {key: remove_keys(item, *keys) for key, item in value.items() if key not in keys}
        case list():
            return [remove_keys(item, *keys) for item in value]
    return value


def mask_timestamps(value, since):
    """Return a copy of the JSON `value` in which each timestamp from `since` on is `NEW_TIMESTAMP`."""
    match value:
        case dict():
            return {key: mask_timestamps(item, since) for key, item in value.items()}
        case list():
            return [mask_timestamps(item, since) for item in value]
        case str() if TIMESTAMP.fullmatch(value) and datetime.fromisoformat(value) >= since:
            return NEW_TIMESTAMP
    return value
