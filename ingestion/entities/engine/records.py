"""Records as frames: reading the stored ones, and rendering what is stored."""

from collections.abc import Iterable, Sequence

import polars as pl

from core.db.sql import Statements
from core.tables.constants import KEY
from ingestion.entities.label_templates import parse_label_template

sql = Statements("ingestion.entities")

MAX_LABEL_LENGTH = 300


def build_label(template: str, source: str, attribute_names: Sequence[str]) -> pl.Expr:
    fields = {"key": pl.col(KEY), "source": pl.lit(source), **{name: pl.col(name) for name in attribute_names}}
    parts = [pl.lit("")]
    for text, name in parse_label_template(template):
        parts += [pl.lit(text), fields[name]] if name else [pl.lit(text)]
    label = pl.concat_str(parts, ignore_nulls=True).str.replace_all(r"\s\s+|[\t\r\n]", " ").str.strip_chars()
    return pl.when(label != "").then(label.str.head(MAX_LABEL_LENGTH)).otherwise(KEY)


def build_json(attribute_names: Sequence[str]) -> pl.Expr:
    return pl.struct(sorted(attribute_names)).struct.json_encode()


def build_digest(json: pl.Expr) -> pl.Expr:
    # A release of Polars may hash differently. A load then compares the values instead.
    return json.hash().reinterpret(signed=True)


def build_record_frame(rows: Iterable[tuple[str, str]], attribute_names: Sequence[str]) -> pl.DataFrame:
    """Return KEY and a column for each attribute, from pairs of a key and its attributes as JSON text."""
    fields = pl.Struct(dict.fromkeys(attribute_names, pl.String))
    frame = pl.DataFrame(list(rows), schema={KEY: pl.String, "json": pl.String}, orient="row")
    return frame.select(KEY, pl.col("json").str.json_decode(fields).struct.unnest())
