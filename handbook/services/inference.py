"""Proposing a definition, beside the lists that exist."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace as replace_sample
from functools import partial

from msgspec.structs import replace

from core.tables.proposals import find_exact_title
from handbook.definitions.catalog import get_catalog
from handbook.definitions.columns import set_source_columns
from handbook.definitions.format import ListDefinition
from handbook.definitions.inference import Proposal, Sample, infer_definition
from handbook.keys import build_key
from handbook.models import Entry, ListState

MAX_CHECKED_ID_COUNT = 60
# What a load reads from a file besides the list's fields.
_FILE_INPUTS = ("version", "event_id", "is_archived")


def propose_definition(sample: Sample, *, name: str = "") -> Proposal:
    """Raises InvalidInput if `sample` has no values. `name` replaces the sample's suggestion for the list's name."""
    filled_names = list(ListState.objects.filter(live__gt=0).values_list("type", flat=True))
    proposal = infer_definition(
        replace_sample(sample, name=name or sample.name),
        list_names=() if name else get_catalog().keys(),
        count_ids=partial(_estimate_id_counts, filled_names),
    )
    return Proposal(attach_source(proposal.definition, sample, proposal.column_by_field), proposal.column_by_field)


def attach_source(definition: ListDefinition, sample: Sample, column_by_field: Mapping[str, str]) -> ListDefinition:
    """Return `definition` with the sample's source, which reads each field from its column."""
    columns = dict(column_by_field)
    if "version" in sample.columns:
        # Unless it is the version, a column of this name is an ordinary field's, or is not read.
        columns.setdefault("version", "")
    return replace(definition, source=set_source_columns(sample.source, columns))


def build_file_columns(sample: Sample, column_by_field: Mapping[str, str]) -> dict[str, str]:
    """The `ReadOptions.columns` with which a load reads the sampled file as proposed."""
    titles = sample.columns
    columns = {name: title for name, title in column_by_field.items() if find_exact_title(name, titles) != title}
    return columns | {
        name: "" for name in _FILE_INPUTS if name not in column_by_field and find_exact_title(name, titles)
    }


def _estimate_id_counts(list_names: list[str], ids: Collection[str]) -> dict[str, int]:
    """By list, about how many of `ids` it has."""
    checked_ids = sorted(ids)[:: len(ids) // MAX_CHECKED_ID_COUNT + 1]
    keys = [build_key(name, external_id) for name in list_names for external_id in checked_ids]
    counts = Counter(Entry.objects.filter(key__in=keys).values_list("type", flat=True))
    return {name: count * len(ids) // len(checked_ids) for name, count in counts.items()}
