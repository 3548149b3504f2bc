import orjson
import pytest
from django.core.management import call_command
from django.db import connection

from core.accounts.roles import get_system_user
from core.errors import Refused
from core.jobs.execution.worker import run_ready_chunks
from core.jobs.models import Chunk
from ingestion.sweeps.models import Cursor
from ingestion.sweeps.services.sweeps import start_sweep
from sandbox.suppliers import Russvet
from sandbox.suppliers.registration import add_credential, register_source
from tests.sweeps.helpers import CURSORS, add_source, get_expected_offers, get_stored_offers, run_sweep


@pytest.fixture
def load_cursors(tmp_path):
    def load(positions):
        rows = [{"model": "sweeps.cursor", "pk": name, "fields": {"position": at}} for name, at in positions.items()]
        (tmp_path / "cursors.json").write_bytes(orjson.dumps(rows))
        call_command("loaddata", tmp_path / "cursors.json", verbosity=0)

    return load


def get_cursor_names():
    return set(Cursor.objects.values_list("name", flat=True))


def test_the_furthest_per_key_cursor_wins_by_number_and_the_rest_are_deleted(acme, swept_source, load_cursors):
    acme.max_page_size = 4
    load_cursors({"catalog/credential/acme-buyer1": {"page": "9"}, "catalog/credential/acme-buyer2": {"page": 10}})

    job = run_sweep(swept_source, "catalog")

    assert acme.log[0].query["page"] == "10"
    assert acme.log[0].account.username == "buyer2"
    assert job.status == "completed"
    assert job.rows_ok == 9
    assert len(get_stored_offers(swept_source)) == 45
    assert get_cursor_names() == {"catalog/acme", "commerce/acme"}


def test_opaque_cursors_are_compared_by_how_many_pages_lie_behind_them(acme, load_cursors):
    source = add_source(acme, paging=CURSORS)
    third = source.credentials.last().pk
    load_cursors(
        {
            "catalog/credential/acme-buyer1": {"page": 2, "next": "at5"},
            "catalog/credential/acme-buyer2": ["not", "a position"],
            f"catalog/credential/{third}": {"page": 4, "next": "at30"},
        }
    )

    assert run_sweep(source, "catalog").rows_ok == 15
    assert get_cursor_names() == {"catalog/acme"}


def test_a_customers_cursor_is_merged_only_into_the_customers_own(acme, load_cursors):
    source = add_source(acme, keys=2)
    add_credential(source, acme.accounts[2], get_system_user(), customer="ann")
    run_sweep(source, "catalog")
    afters = {"acme-buyer1": "AC-000004", "acme-buyer2": "AC-000009", "acme-buyer3": "AC-000039"}
    load_cursors({f"commerce/credential/{ref}": {"after": sku} for ref, sku in afters.items()})

    assert run_sweep(source, "commerce").rows_ok == 35
    assert get_cursor_names() == {"catalog/acme", "commerce/acme", "commerce/credential/acme-buyer3"}
    assert run_sweep(source, "commerce", customer="ann").rows_ok == 5
    assert get_cursor_names() == {"catalog/acme", "commerce/acme", "commerce/acme/customer/ann"}


def test_a_connectors_own_cursors_are_merged_by_its_own_order(db, load_cursors):
    with Russvet(products=20) as russvet:
        source = register_source(russvet, get_system_user())
        run_sweep(source, "catalog")
        skus = sorted(russvet.item_by_sku)
        load_cursors(
            {
                "russvet_stock:russvet-buyer1": {"each": "112", "page": 7},
                "russvet_stock:russvet-buyer2": {"each": "287", "page": 1},
                "russvet_specs:russvet-buyer1": {"after": skus[-3]},
                "russvet_specs:russvet-buyer2": {"after": skus[0]},
            }
        )

        run_sweep(source, "commerce")
        assert run_sweep(source, "details").rows_ok == 2

    assert {request.path[-3:] for request in russvet.log if "residue" in request.path} == {"287", "/96"}
    assert get_cursor_names() == {
        "catalog/russvet",
        "commerce/russvet",
        "russvet_stock:russvet",
        "russvet_specs:russvet",
    }


def test_the_cursor_does_not_move_when_its_page_cannot_be_stored(acme, source):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE sweeps_offer ADD CONSTRAINT full_disk CHECK (sku < 'AC-000005')")
        job = run_sweep(source)
        assert job.status == "queued"
        assert get_stored_offers(source) == {}
        assert Cursor.objects.get().position == {}
        cursor.execute("ALTER TABLE sweeps_offer DROP CONSTRAINT full_disk")

    Chunk.objects.update(not_before="2020-01-01T00:00Z")
    run_ready_chunks()

    assert get_stored_offers(source) == get_expected_offers(acme)


def test_two_sweeps_of_one_cursor_never_run_together(source):
    def start(kind):
        return start_sweep(source_name="acme", kind=kind, acting_user=get_system_user())

    first, _ = start(""), start("commerce")

    assert [chunk.job for chunk in Chunk.objects.ready()] == [first]
    with pytest.raises(Refused, match=f"Job {first.pk} is the same sweep"):
        start("")
