import io

import orjson
import polars as pl
import pytest

from core.web.admin.base import get_admin_url
from ingestion.entities.models import Record
from ingestion.matching.models import Cluster
from ingestion.matching.services.golden import merge_records
from tests.matching.support import define_matched_type, get_cluster_ids, get_clusters, load_rows, make_listing

pytestmark = pytest.mark.usefixtures("matched_products")
READERS = {"csv": pl.read_csv, "parquet": pl.read_parquet}


def download_export(api, query, entity_type="product"):
    return b"".join(api.get(f"matching/{entity_type}/export?{query}").streaming_content)


def test_a_golden_record_says_where_each_value_came_from(viewer_api):
    load_rows([make_listing("a0", "Not matched yet")])
    lines = [orjson.loads(line) for line in download_export(viewer_api, "golden=true").splitlines()]

    assert [line["key"] for line in lines] == ["a0", "a1", "a2", "a3", "b3", "c2"]
    assert lines[0]["cluster_id"] is None
    kettle = lines[1]
    assert kettle["attributes"] == {"title": "Steel kettle 1.7 l", "brand": "Philips", "mpn": "HD9350", "price": "41.5"}
    assert kettle["provenance"]["price"] == {"source": "b", "key": "b1"}
    assert [record["key"] for record in kettle["records"]] == ["a1", "b1", "c1"]


def test_a_placeholder_is_a_golden_value_only_if_there_is_no_other():
    values = [("N/A", "none", "-"), ("N/A", "none", "-"), ("Kettle", "HD9350", None)]
    kinds = {"title": "text", "mpn": "identifier", "brand": "name"}
    records = [Record(attributes=dict(zip(kinds, row, strict=True))) for row in values]
    assert merge_records(records, kinds).attributes == {"title": "Kettle", "mpn": "HD9350", "brand": "-"}


@pytest.mark.parametrize("file_format", READERS)
def test_a_tabular_export_has_a_column_for_each_attribute(viewer_api, file_format):
    records, golden = (
        READERS[file_format](io.BytesIO(download_export(viewer_api, f"format={file_format}&golden={is_golden}")))
        for is_golden in (False, True)
    )
    assert records.columns == ["source", "key", "cluster_id", "label", "quality", "title", "brand", "mpn", "price"]
    assert dict(records.select("key", "cluster_id").rows()) == get_cluster_ids()
    assert golden.columns == [*records.columns, "provenance", "records"]
    assert golden["mpn"][0] == "HD9350"
    assert [record["key"] for record in orjson.loads(golden["records"][0])] == ["a1", "b1", "c1"]


def test_an_attribute_named_like_a_fixed_column_is_prefixed_and_a_formula_is_escaped(viewer_api):
    define_matched_type({"title": "text", "label": "text"}, name="album")
    load_rows([{"record_id": "1", "source": "a", "title": "Blue", "label": "=1+1"}], "album")
    assert download_export(viewer_api, "format=csv", "album").decode("utf-8-sig").splitlines() == [
        "source,key,cluster_id,label,quality,title,attributes.label",
        "a,1,,Blue,,Blue,'=1+1",
    ]


@pytest.mark.parametrize(("path", "status"), [("product/export?format=xml", 422), ("unknown/export", 404)])
def test_an_unknown_format_or_type_is_rejected(viewer_api, path, status):
    assert viewer_api.get(f"matching/{path}").status_code == status


@pytest.mark.django_db(transaction=True)
def test_a_viewer_downloads_the_golden_records_from_the_cluster_list(page, log_in, viewer):
    log_in(viewer)
    page.goto(get_admin_url(Cluster))
    page.get_by_role("link", name="Download").click()
    page.get_by_label("Content").select_option("golden")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()

    assert download.value.suggested_filename == "product-golden.csv"
    assert sorted(pl.read_csv(download.value.path())["cluster_id"]) == sorted(get_clusters().values())


@pytest.mark.django_db(transaction=True)
def test_the_export_command_gives_cluster_ids_and_golden_records(refdesk, tmp_path):
    records = [orjson.loads(line) for line in refdesk("entities", "export", "product").stdout.splitlines()]
    refdesk("entities", "export", "product", "--golden", "--output", str(path := tmp_path / "golden.parquet"))

    assert {line["key"]: line["cluster_id"] for line in records} == get_cluster_ids()
    assert sorted(pl.read_parquet(path)["cluster_id"]) == sorted(get_clusters().values())
