import copy

import httpx
import orjson
import pytest

from sandbox.upstream.lists import load_lists
from sandbox.upstream.server import serve_upstream
from sandbox.upstream.source import TalentHandbook
from tests.support.kafka import make_unique_name, read_topic


def build_small_lists():
    region = {"id": "r1", "name": "Berlin", "code": "DE-BE"}
    cities = [
        {"id": str(n), "name": f"City {n}", "country_id": "82", "region": region, "version": 1} for n in range(10)
    ]
    return {"city": {city["id"]: city for city in cities}}


def test_the_lists_are_the_real_ones():
    source = TalentHandbook(load_lists())

    counts = source.count_rows()
    assert counts["country"] == 250
    assert counts["region"] == 4739
    assert counts["city"] == 152_152
    assert source.lists["city"]["24053"]["region"] == {"id": "3010", "name": "Berlin", "code": "DE-BE"}
    assert source.lists["currency"]["978"]["code"] == "EUR"
    assert source.lists["language"]["deu"]["code"] == "de"


def test_drift_drops_renames_and_rekeys_distinct_cities_the_same_way_each_time():
    first, second = TalentHandbook(build_small_lists()), TalentHandbook(build_small_lists())
    for source in (first, second):
        source.apply_drift(seed=7, drop=3, rename=2, rekey=1)

    cities = first.lists["city"]
    assert cities == second.lists["city"]
    assert len(cities) == 7
    assert sum(city["version"] == 2 for city in cities.values()) == 2
    assert len(cities.keys() - build_small_lists()["city"].keys()) == 1


def test_another_release_raises_the_versions_of_changed_rows_only():
    source = TalentHandbook(build_small_lists())
    release = copy.deepcopy(source.lists)
    release["city"]["3"]["name"] = "Mitte"

    source.load_release(release)

    assert [city["id"] for city in source.lists["city"].values() if city["version"] > 1] == ["3"]


@pytest.mark.parametrize(("query", "sent"), [("", 10), ("?stop_at=0.5", 5)])
def test_a_sync_sends_the_live_rows_or_stops_part_of_the_way(kafka, query, sent):
    prefix = make_unique_name()
    with serve_upstream(TalentHandbook(build_small_lists(), topic_prefix=prefix), kafka.address) as url:
        response = httpx.post(url + query, timeout=60).json()

    assert response == {"sent": sent, "counts": {"city": 10, "region": 1}}
    messages = read_topic(f"{prefix}city")
    assert sorted(orjson.loads(message.value())["id"] for message in messages) == [str(n) for n in range(sent)]


def test_a_stop_at_above_one_is_rejected():
    with serve_upstream(TalentHandbook(build_small_lists()), "") as url:
        assert httpx.post(f"{url}?stop_at=2").json() == {"detail": "stop_at must be a number from 0 to 1."}
