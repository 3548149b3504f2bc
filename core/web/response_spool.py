"""Passes a streamed response from the thread that generates it to the thread that sends it."""

import threading
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

MEMORY_BYTES = 1024 * 1024
# How far the generating thread may get ahead of the client.
MAX_BYTES = 512 * 1024 * 1024


class ResponseSpool:
    """A WSGI response. `write_chunks` ends when the response is generated, even if the client is still reading it."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 - the server calls `close`.
        self._changed = threading.Condition()
        self._written_size = self._sent_size = 0
        self._is_finished = False
        self._error: Exception | None = None

    def write_chunks(self, chunks: Iterable[bytes]) -> None:
        """Stop early if the client has gone. An exception of `chunks` is raised in the sending thread."""
        try:
            for chunk in chunks:
                with self._changed:
                    self._changed.wait_for(lambda: self._written_size < MAX_BYTES or self._file.closed)
                    if self._file.closed:
                        return
                    self._file.seek(self._written_size)
                    self._written_size += self._file.write(chunk)
                    self._changed.notify()
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._is_finished = True
                self._changed.notify()

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self._read_chunk():
            yield chunk
        if self._error:
            raise self._error

    def close(self) -> None:
        with self._changed:
            self._changed.notify()
            self._file.close()

    def _read_chunk(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._written_size or self._is_finished)
            self._file.seek(self._sent_size)
            chunk = self._file.read(min(self._written_size - self._sent_size, MEMORY_BYTES))
            self._sent_size += len(chunk)
            if self._sent_size == self._written_size:
                self._written_size = self._sent_size = 0  # The file is used again from its start.
                self._changed.notify()
            return chunk
