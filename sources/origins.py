from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

_DEFAULT_PORTS = {"http": 80, "https": 443}


def get_origin(url: str) -> str:
    """Return the normalized scheme, host and port. Raises ValueError unless `url` is http or https."""
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise ValueError(f"{url!r} is not an http:// or https:// URL")
    host = parts.hostname.encode("idna").decode()
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{parts.port or _DEFAULT_PORTS[parts.scheme]}"


def validate_base_url(url: str) -> None:
    try:
        get_origin(url)
    except ValueError:
        raise ValidationError("Give a URL that starts with https:// or http://.") from None
    if "@" in urlsplit(url).netloc or any(character in url for character in "?# "):
        raise ValidationError("Leave out any login, query or space. A secret belongs in a key, where it is encrypted.")
