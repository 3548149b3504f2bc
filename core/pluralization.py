def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return text such as "1 row" or "2,000 rows". `plural` defaults to `singular` with an "s"."""
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"
