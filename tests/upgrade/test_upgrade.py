"""What a released version stored is read back unchanged, and its unfinished work is finished. See README.md."""

import sys
from pathlib import Path

import pytest

from tests.upgrade import archive
from tests.upgrade.comparison import find_differences
from tests.upgrade.corrections import apply_corrections
from tests.upgrade.installation import Servers
from tests.upgrade.scenario import upgrade_fixture
from tests.upgrade.supplier import PAGE_COUNT

FIXTURES = Path(__file__).with_name("fixtures")
EXPECTED = {
    path.parent.name: apply_corrections(path.parent.name, archive.read_json(path))
    for path in sorted(FIXTURES.glob(f"*/{archive.EXPECTED_FILE}"))
}
JOB_KINDS = {
    *("handbook_decision", "handbook_undo", "handbook_replay", "handbook_load"),
    *("entity_ingest", "entity_update", "entity_remove"),
    *("quality_score", "label_recompute", "assertion_backfill", "assertion_resolve"),
    *("match_index", "match_run", "match_reclassify"),
    *("sweep", "snapshot_send", "snapshot_verify"),
}

pytestmark = pytest.mark.timeout(900)


def list_sections(phase):
    return sorted({section for expected in EXPECTED.values() for section in expected[phase]})


def assert_no_differences(expected, actual):
    assert expected, "The fixture recorded nothing for this section."
    if differences := list(find_differences(expected, actual)):
        pytest.fail("\n".join([f"{len(differences)} differences from the release:", *differences[:30]]), pytrace=False)


@pytest.fixture(scope="module", params=list(EXPECTED))
def release(request):
    return request.param


@pytest.fixture(scope="module")
def scenario(release, postgres, redis_server, real_kafka, tmp_path_factory):
    servers = Servers(postgres.address, redis_server.address, real_kafka.address)
    executable = Path(sys.executable).with_name("refdesk")
    with upgrade_fixture(FIXTURES / release, executable, tmp_path_factory.mktemp("upgrade"), servers) as scenario:
        yield scenario


@pytest.fixture(scope="module")
def stored_state(scenario):
    return scenario.stored_state


@pytest.fixture(scope="module")
def finished_state(scenario):
    return scenario.finish_work()


@pytest.mark.parametrize("section", list_sections("stored"))
def test_stored_data_reads_as_in_the_release(release, stored_state, section):
    assert_no_differences(EXPECTED[release]["stored"][section], stored_state[section])


@pytest.mark.parametrize("section", list_sections("finished"))
def test_unfinished_work_ends_as_in_the_release(release, finished_state, section):
    assert_no_differences(EXPECTED[release]["finished"][section], finished_state[section])


@pytest.mark.parametrize("initial_status", ["queued", "failed"])
def test_job_of_each_kind_completes(stored_state, finished_state, initial_status):
    jobs = [
        job for name, job in finished_state["jobs"].items() if stored_state["jobs"][name]["status"] == initial_status
    ]

    assert {job["kind"] for job in jobs} >= JOB_KINDS
    assert [job for job in jobs if job["status"] not in ("completed", "completed_with_errors")] == []


def test_interrupted_sweep_resumes_from_its_cursor(scenario, finished_state):
    pages = [page for path, page in scenario.supplier.requests if path == "/interrupted/products"]

    assert pages == list(range(3, PAGE_COUNT + 1))


def test_match_decisions_bind_a_new_run(scenario, stored_state, finished_state):
    decisions = stored_state["matching"]["product decisions"]

    assert {decision["verdict"] for decision in decisions} == {"same", "different"}
    for decision in decisions:
        left, right = (
            scenario.cluster_ids[decision[side]["source"], decision[side]["key"]] for side in ("left", "right")
        )
        assert None not in (left, right)
        assert (left == right) == (decision["verdict"] == "same"), decision


def test_no_additional_entry_is_published_or_left_unarchived(release, finished_state):
    for section in ("published_events", "next_reconciliation"):
        assert finished_state[section].keys() == EXPECTED[release]["finished"][section].keys()


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"items": [{"id": 1, "code": None, "added": 2}], "added": 3}, 0),
        ({"items": [{"id": 1}]}, 1),
        ({"items": [{"id": 1.0, "code": ""}]}, 2),
        ({"items": [{"id": 1, "code": None}] * 2}, 1),
    ],
)
def test_comparison_allows_only_additional_keys(actual, difference_count):
    assert len(list(find_differences({"items": [{"id": 1, "code": None}]}, actual))) == difference_count
