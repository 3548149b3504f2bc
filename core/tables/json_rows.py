"""JSON Lines, and JSON arrays of objects."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import orjson
import polars as pl

from core.errors import InvalidInput
from core.tables.constants import BATCH_CELLS, NATIVE_NUMBER, PROBLEM, ROW, UNSTORABLE, Marker, get_cell_column
from core.tables.header import ColumnSpec, Header, normalize_title
from core.tables.options import MAX_COLUMNS, MAX_ROW_CHARACTERS
from core.tables.text import TextFile

# JSON that was pasted with a code fence or a comment above it is detected too, so that the error is about JSON.
OPENING = re.compile(r"""\s*+(?:(?:```|//|#).*+\s*+){0,5}(\{\s*["}]|\[\s*[\[\]{])""")

# Numbers stay as they were written, so that no digit is lost.
_DECODER = json.JSONDecoder(parse_float=NATIVE_NUMBER.__add__, parse_int=str, parse_constant=str)
_PUNCTUATION = re.compile(r"\s*([,\]]?)\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")

# Each row's number, with its value or the error that parsing it raised.
Block = list[tuple[int, Any]]


class JsonFile:
    """The header is the keys of the first block's objects. `add_key` adds one that only later rows may have."""

    delimiter = None

    def __init__(self, text: TextFile, spec: ColumnSpec, *, is_array: bool) -> None:
        self._text, self._is_array = text, is_array
        self._expected_titles = set(spec.titles)
        self._normalized_titles = set(map(normalize_title, spec.titles))
        first_block = next(filter(None, self._iter_parsed_blocks()), [])
        objects = [self._flatten_object(value) for _, value in first_block if isinstance(value, dict)]
        if first_block and not objects:
            raise InvalidInput("The file is not a table. JSON must be one object a line, or one array of objects.")
        self._keys = self._choose_keys(objects)
        self.header = Header(0, [_format_value(key).strip() for key in self._keys])

    def add_key(self, key: str) -> int:
        """Return the index of a new column that reads `key`."""
        self._keys.append(key)
        return len(self._keys) - 1

    def count_rows(self) -> int:
        return sum(map(len, _iter_array_blocks(self._text))) if self._is_array else self._text.count_lines()

    def iter_blocks(self, indexes: Sequence[int]) -> Iterator[pl.DataFrame]:
        max_row_count = max(BATCH_CELLS // len(indexes), 1)
        for block in self._iter_parsed_blocks():
            for rows in batched(block, max_row_count, strict=False):
                yield self._build_frame(rows, indexes)

    def _build_frame(self, rows: Sequence[tuple[int, Any]], indexes: Sequence[int]) -> pl.DataFrame:
        objects = [
            self._flatten_object(value) if isinstance(value, dict) else {self._keys[0]: _mark_unparsed(value)}
            for _, value in rows
        ]
        # Other notations of a column's key, such as `Key` for `key`.
        variants = defaultdict[str, list[str]](list)
        for key in _collect_keys(objects):
            if key not in self._keys:
                variants[normalize_title(key)].append(key)
        frame = pl.DataFrame(
            {ROW: [number for number, _ in rows], PROBLEM: [_describe_row_error(value) for _, value in rows]},
            schema={ROW: pl.Int64, PROBLEM: pl.String},
        )
        keys_by_index = {index: [self._keys[index], *variants[normalize_title(self._keys[index])]] for index in indexes}
        return frame.with_columns(
            pl.coalesce(_build_column(objects, key) for key in keys).alias(get_cell_column(index))
            for index, keys in keys_by_index.items()
        )

    def _choose_keys(self, objects: list[dict[str, Any]]) -> list[str]:
        """Return one key for each column. Keys that normalize alike are one column, unless a row has both."""
        shapes = [set(shape) for shape in dict.fromkeys(map(tuple, objects))]
        keys, first_keys = [], dict[str, str]()
        for key in _collect_keys(objects):
            first_key = first_keys.setdefault(normalize_title(key), key)
            is_distinct = {key, first_key} <= self._expected_titles or any(
                {key, first_key} <= shape for shape in shapes
            )
            if key == first_key or is_distinct:
                keys.append(key)
            if len(keys) > MAX_COLUMNS:
                break
        return keys

    def _iter_parsed_blocks(self) -> Iterator[Block]:
        return _iter_array_blocks(self._text) if self._is_array else _iter_line_blocks(self._text)

    def _flatten_object(self, item: dict[str, Any]) -> dict[str, Any]:
        """Read `{"region": {"id": 1}}` as the column `region.id`, one level deep, unless `region` is expected."""
        if dict not in map(type, item.values()):
            return item
        flat = {}
        for key, value in item.items():
            if isinstance(value, dict) and normalize_title(key) not in self._normalized_titles:
                flat.update({f"{key}.{inner}": cell for inner, cell in value.items()})
            else:
                flat[key] = value
        return flat


def _collect_keys(objects: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for shape in dict.fromkeys(map(tuple, objects)) for key in shape))


def _build_column(objects: list[dict[str, Any]], key: str) -> pl.Series:
    cells = [_format_value(item[key]) if key in item else None for item in objects]
    return pl.Series(cells, dtype=pl.String)


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return (value if value.isascii() else _SURROGATE.sub(UNSTORABLE, value)).replace("\0", UNSTORABLE)
    try:
        text = "" if value is None else orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return UNSTORABLE
    return f"{Marker.OBJECT} {text}" if isinstance(value, dict | list) else text


def _mark_unparsed(value: Any) -> str:
    """Return the text that the errors file shows for a row that is not an object."""
    if isinstance(value, json.JSONDecodeError):
        return f"{Marker.UNPARSED} {value.doc}"
    return f"{Marker.UNPARSED} {_format_value(value).removeprefix(f'{Marker.OBJECT} ')}"


def _describe_row_error(value: Any) -> str | None:
    if isinstance(value, dict):
        return None
    if isinstance(value, json.JSONDecodeError):
        return f"The line is not valid JSON ({value.msg}: character {value.pos + 1})."
    return "The line is nested too deeply." if isinstance(value, RecursionError) else "The row is not a JSON object."


def _iter_line_blocks(text: TextFile) -> Iterator[Block]:
    number = 0
    for lines in text.iter_whole_lines():
        block: Block = []
        for line in io.StringIO(lines, newline=""):
            number += 1
            if not line.isspace():
                try:
                    block.append((number, _DECODER.decode(line)))
                except (json.JSONDecodeError, RecursionError) as error:
                    block.append((number, error.with_traceback(None)))
        yield block


def _iter_array_blocks(text: TextFile) -> Iterator[Block]:
    """Parse one element at a time, so that the array is never held whole."""
    number, rest, closed = 0, None, False
    for text_block in text.iter_blocks():
        rest = text_block.lstrip().removeprefix("[") if rest is None else rest + text_block
        block: Block = []
        position = 0
        while not closed:
            gap = _PUNCTUATION.match(rest, position)
            assert gap
            if gap[1] == "]":
                closed, position = True, gap.end()
            elif gap[1] != ("," if number else ""):
                break
            else:
                try:
                    value, end = _DECODER.raw_decode(rest, gap.end())
                except json.JSONDecodeError, RecursionError:
                    break
                if end == len(rest):
                    # A number may go on in the next block.
                    break
                number, position = number + 1, end
                block.append((number, value))
        rest = rest[position:]
        if len(rest) > MAX_ROW_CHARACTERS:
            break
        yield block
    if closed and rest and rest.strip():
        raise InvalidInput(
            "The file is not a table: more follows its JSON array. Give one array, or one object a line."
        )
    if not closed:
        raise InvalidInput(
            f"The JSON array is broken or cut short at item {number + 1:,}, "
            f"or that item is over {MAX_ROW_CHARACTERS:,} characters long. JSON allows no comment or trailing comma."
        )
