import base64
import html
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from ingestion.sweeps.fetching.messages import Key

# A shorter secret would match ordinary data by chance.
MIN_DETECTED_SECRET_LENGTH = 8


class SecretRedactor:
    """Finds the secrets and sessions in use, in each encoding in which a supplier or a library may echo them."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self._encoded_forms: tuple[str, ...] = ()
        for key in keys:
            if key.secret:
                self.add_secret(key.secret)
                self.add_secret(base64.b64encode(f"{key.username}:{key.secret}".encode()).decode())

    def add_secret(self, secret: str) -> None:
        if secret not in self._encoded_forms:
            in_json = msgspec.json.encode(secret).decode()[1:-1]
            quoted = (quote(secret), quote(secret, safe=""), quote(secret, safe=","), quote_plus(secret))
            encoded_forms = {*self._encoded_forms, secret, *quoted, in_json, html.escape(secret), repr(secret)[1:-1]}
            self._encoded_forms = tuple(sorted(encoded_forms, key=len, reverse=True))

    def redact_text(self, text: str, *, limit: int = 500) -> str:
        """Replace secrets and unprintable characters in `text`, and truncate it to `limit` characters."""
        for encoded_form in self._encoded_forms:
            text = text.replace(encoded_form, "[hidden]")
        text = text if len(text) <= limit else f"{text[:limit]}…"
        return "".join(character if character.isprintable() else " " for character in text)

    def contains_secret(self, value: Any) -> bool:
        encoded = msgspec.json.encode(value)
        return any(len(text) >= MIN_DETECTED_SECRET_LENGTH and text.encode() in encoded for text in self._encoded_forms)
