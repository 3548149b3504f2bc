import csv
import io
from collections import defaultdict

from core.accounts.roles import get_system_user
from ingestion.entities.models import Attribute, EntityType, Record
from ingestion.entities.services.definitions import define_type
from ingestion.matching.models import RecordKey, Verdict
from ingestion.matching.services import decisions
from ingestion.matching.services.export import add_cluster_ids
from sandbox.synthetic_records import PRODUCT
from tests.entities.support import load_file, run_recomputation


def define_matched_type(kinds=PRODUCT, *, name="product", unique_sources=True):
    return define_type(
        definition=EntityType(name=name, label=f"{{{next(iter(kinds))}}}", unique_sources=unique_sources),
        attributes=[Attribute(name=attribute, kind=kind) for attribute, kind in kinds.items()],
        acting_user=get_system_user(),
    )


def load_rows(rows, entity_type="product"):
    for source in sorted({row["source"] for row in rows}):
        file = io.StringIO()
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row for row in rows if row["source"] == source)
        job = load_file(file.getvalue(), entity_type, source, key_column="record_id")
        assert job.status == "completed", job.error


def make_listing(name, title, brand="", mpn="", price=""):
    """A product named like "a1": key a1 of source a."""
    return {"record_id": name, "source": name[0], "title": title, "brand": brand, "mpn": mpn, "price": price}


def run_matching(kind="match_run", entity_type="product"):
    job = run_recomputation(kind, entity_type)
    assert job.status == "completed", job.error
    return job


def get_cluster_ids(entity_type="product"):
    records = add_cluster_ids(Record.objects.filter(entity_type__name=entity_type))
    return dict(records.values_list("key", "cluster_id"))


def get_clusters(entity_type="product"):
    """Each cluster's id, by the set of its keys."""
    members = defaultdict(set)
    for key, cluster_id in get_cluster_ids(entity_type).items():
        members[cluster_id].add(key)
    return {frozenset(keys): cluster_id for cluster_id, keys in members.items()}


def format_clusters():
    return sorted(" ".join(sorted(keys)) for keys in get_clusters())


def decide_pair(verdict, left, right, user=None):
    return decisions.decide_pair(
        entity_type="product",
        left=RecordKey(left[0], left),
        right=RecordKey(right[0], right),
        verdict=Verdict(verdict),
        acting_user=user or get_system_user(),
    )
