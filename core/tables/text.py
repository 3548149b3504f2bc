"""A binary file as blocks of text."""

import codecs
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import IO

from core.errors import InvalidInput
from core.tables.options import MAX_ROW_CHARACTERS

# Larger blocks let a load find more of its keys on each page of the index, and cost about 65 MB of memory a MiB.
BLOCK_BYTES = 3 * 2**20


@dataclass(frozen=True)
class TextFile:
    file: IO[bytes]
    encoding: str | None
    # Two threads may each be in a pass over the file.
    _seek_lock: threading.Lock = field(default_factory=threading.Lock)

    def iter_blocks(self) -> Iterator[str]:
        try:
            yield from codecs.iterdecode(self._iter_bytes(), self._get_codec())
        except UnicodeError:
            raise InvalidInput(
                f"The file is not {self.encoding or 'UTF-8'} text. "
                "Save it as CSV UTF-8 or XLSX, or name its encoding (--encoding cp1252 or utf-16)."
            ) from None

    def iter_whole_lines(self) -> Iterator[str]:
        """Yield blocks that end where a line does."""
        rest = ""
        for block, next_block in pairwise(chain(self.iter_blocks(), [""])):
            text = rest + block
            # A CR at the very end may be half of a CRLF.
            cut = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
            rest = text[cut:]
            if len(rest) > MAX_ROW_CHARACTERS:
                raise InvalidInput(f"The file is not a table: it has a line of over {MAX_ROW_CHARACTERS:,} characters.")
            if not next_block:
                yield text
            elif cut:
                yield text[:cut]

    def count_lines(self) -> int:
        return sum(block.count("\n") or block.count("\r") or 1 for block in self.iter_whole_lines())

    def _get_codec(self) -> str:
        try:
            # Encoding nothing rejects codecs that are not for text, such as zlib.
            "".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise InvalidInput(f"{self.encoding!r} is not a known encoding. Try utf-8, cp1252 or utf-16.") from None
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name

    def _iter_bytes(self) -> Iterator[bytes]:
        position = 0
        while True:
            with self._seek_lock:
                self.file.seek(position)
                block = self.file.read(BLOCK_BYTES)
            if not block:
                return
            position += len(block)
            yield block
