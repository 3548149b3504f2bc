import re
from pathlib import Path

import pytest
from django.core.files.base import ContentFile

from core.jobs.execution.worker import run_ready_chunks
from core.jobs.models import Job, SavedMapping
from core.tables.options import ReadOptions
from core.web.admin.base import get_admin_url
from ingestion.entities.models import Assertion, EntityType, Record, RecordSource
from tests.entities.support import (
    build_workbook,
    define_entity_type,
    get_stored_attributes,
    load_file,
    run_recomputation,
    submit_load,
)
from tests.support.admin import get_page_messages, run_action


def test_a_new_user_defines_a_type_and_fixes_a_workbooks_errors_until_every_row_is_loaded(
    page, log_in, administrator, settings, tmp_path
):
    settings.CELERY_TASK_ALWAYS_EAGER = False
    log_in(administrator)
    page.goto(get_admin_url(EntityType, "add"))
    page.fill("#id_name", "product")
    page.fill("#id_label", "{title}")
    for row, (name, kind) in enumerate([("title", "text"), ("price", "number")]):
        page.fill(f"#id_attributes-{row}-name", name)
        page.select_option(f"#id_attributes-{row}-kind", kind)
    page.check("#id_attributes-0-required")
    page.click("[name=_save]")

    def preview_file(path):
        page.set_input_files("#id_file", path)
        page.get_by_role("button", name="Preview").click()
        page.get_by_text("from “Unit price”").wait_for()

    def start_load(status):
        page.get_by_role("button", name="Load", exact=True).dblclick()
        page.locator("[data-status=queued]").wait_for()
        run_ready_chunks()
        page.locator(f"[data-status={status}]").wait_for()

    rows = [["Art", "Title", "Unit price"], [5521, "Lamp", 12.5], ["007", "=A1", "free"], ["B", "<b>Fan</b>", "free"]]
    (tmp_path / "prices.xlsx").write_bytes(build_workbook(rows))
    page.goto(get_admin_url(EntityType))
    page.get_by_role("link", name="Load a file").first.click()
    page.select_option("#id_entity_type", "product")
    page.fill("#id_source", "acme")
    page.set_input_files("#id_file", tmp_path / "prices.xlsx")
    page.get_by_role("button", name="Preview").click()
    assert page.get_by_label("Column of price").input_value() == "Unit price"
    page.get_by_label("Column of key").select_option("Art")
    preview_file([])
    assert page.locator("#outcome-counts dd").all_inner_texts() == ["1", "0", "0", "0", "2"]
    page.fill("#id_save_mapping", "acme prices")
    start_load("completed_with_errors")
    assert page.get_by_text("B · <b>Fan</b> · free").is_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the errors").click()
    (tmp_path / "fixed.csv").write_bytes(Path(download.value.path()).read_bytes().replace(b",free,", b",0,"))
    page.get_by_role("link", name="Load the fixed file").click()
    preview_file(tmp_path / "fixed.csv")
    start_load("completed")

    assert get_stored_attributes("title") == {"007": "=A1", "5521": "Lamp", "B": "<b>Fan</b>"}
    assert Job.objects.count() == 2
    assert SavedMapping.objects.get().options == {"columns": {"key": "Art", "price": "Unit price"}}


def test_an_active_jobs_page_keeps_its_cancel_button_and_survives_an_expired_login(
    page, log_in, operator, settings, product
):
    settings.CELERY_TASK_ALWAYS_EAGER = False
    job = submit_load("key,title\nA,x\n")
    log_in(operator)
    page.goto(job.get_absolute_url())
    button = page.get_by_role("button", name="Cancel the job").element_handle()
    job.chunks.update(note="Still waiting")
    page.get_by_text("Still waiting").wait_for()
    assert button.evaluate("element => element.isConnected")
    page.context.clear_cookies()
    page.wait_for_url("**/login/**")


def test_the_upload_page_applies_a_saved_mapping_and_shows_what_changes(operator_client, product):
    options = ReadOptions(columns={"title": "Bezeichnung"}, key_columns=["Land", "Nr"], null_values=["?"])
    load_file("Land,Nr,Bezeichnung,brand\nDE,1,Lamp,Lux\n", read_options=options, save_mapping_as="german")
    file = ContentFile(b"Land,Nr,Bezeichnung,brand,Notiz\nDE,1,Fan,?,x\n", "next.csv")
    form = {"entity_type": "product", "source": "acme", "file": file}
    response = operator_client.post(get_admin_url(Record, "load_file"), form)
    assert "<del>Lamp</del> <ins>Fan</ins>" in response.text
    assert "<del>Lux</del> <ins>(empty)</ins>" in response.text
    assert "Ignored columns: Notiz" in response.text
    assert response.context["form"]["null_values"].value() == "?"


def test_a_saved_mapping_can_supply_the_encoding_and_a_dry_run_shows_its_changes(operator_client, product):
    load_file(
        "key,title\nA,Лампа\n".encode("cp1251"), read_options=ReadOptions(encoding="cp1251"), save_mapping_as="ru"
    )
    url, form = get_admin_url(Record, "load_file"), {"entity_type": "product", "source": "acme", "dry_run": "on"}
    rejected = operator_client.post(url, form | {"file": ContentFile("key,title\nA,Фен\n".encode("cp1251"), "a.csv")})
    assert "not UTF-8" in rejected.text
    assert '<option value="ru">' in rejected.text
    form["upload"] = rejected.context["upload"].pk
    assert 'value="cp1251"' in operator_client.post(url, form | {"saved_mapping": "ru"}).text
    job_url = operator_client.post(url, form | {"encoding": "cp1251", "start": "once"}).url
    run_ready_chunks()
    text = operator_client.get(job_url).text
    assert "nothing was stored" in text
    assert "<del>Лампа</del> <ins>Фен</ins>" in text
    assert get_stored_attributes("title") == {"A": "Лампа"}


def test_a_rejected_preview_keeps_the_file_for_another_key_column(operator_client, product):
    url, form = get_admin_url(EntityType, "load_file"), {"entity_type": "product", "source": "acme"}
    rejected = operator_client.post(url, form | {"file": ContentFile(b"art,title,price\nA,Lamp,x\n", "a.csv")})
    assert "lacks the required column “key”" in rejected.text
    form |= {"upload": rejected.context["upload"].pk, "column:key": "art"}
    assert "“x” is not a number." in operator_client.post(url, form).text
    first, second = (operator_client.post(url, form | {"start": "once"}) for _ in range(2))
    assert first.url == second.url == Job.objects.get().get_absolute_url()


def test_the_admin_edits_a_type_by_the_same_rules_as_the_command(administrator_client):
    entity_type = define_entity_type("company", "{name}", name="name", city="text")
    form = {"label": "{name}", "attributes-TOTAL_FORMS": 2, "attributes-INITIAL_FORMS": 2}
    for row, attribute in enumerate(entity_type.attributes.all()):
        fields = {"id": attribute.pk, "name": attribute.name, "kind": attribute.kind, "match": "on"}
        form |= {f"attributes-{row}-{name}": value for name, value in fields.items()}
    refused = administrator_client.post(get_admin_url(entity_type), form | {"attributes-0-DELETE": "on"})
    assert "The label uses {name}" in refused.text
    administrator_client.post(get_admin_url(entity_type), form | {"attributes-1-DELETE": "on", "label": "Co. {name}"})
    assert list(entity_type.attributes.values_list("name", flat=True)) == ["name"]
    assert EntityType.objects.get().label == "Co. {name}"


def test_editing_an_attributes_name_moves_its_values(administrator_client):
    entity_type = define_entity_type("company", city="text")
    load_file("key,city\nA,Cork\n", "company")
    form = {"attributes-TOTAL_FORMS": 1, "attributes-INITIAL_FORMS": 1, "attributes-0-kind": "text"}
    form |= {"attributes-0-id": entity_type.attributes.get().pk, "attributes-0-name": "town"}
    administrator_client.post(get_admin_url(entity_type), form)
    assert get_stored_attributes() == {"A": {"town": "Cork"}}


def test_a_record_with_many_relationships_links_to_all_and_one_can_be_withdrawn(operator_client, product):
    load_file("key,title,maker\nhub,x,M\n" + "".join(f"k{number},x,\n" for number in range(51)))
    load_file("from,kind,to\n" + "".join(f"k{number},replaces,hub\n" for number in range(51)))
    run_recomputation("assertion_backfill")
    run_recomputation("assertion_resolve")
    hub = Record.objects.get(key="hub")
    text = operator_client.get(get_admin_url(hub)).text
    url = re.search(r'more than 50 incoming relationships. <a class="rd-link" href="(.+?)"', text)[1]
    assert operator_client.get(url).context["cl"].result_count == 51

    def withdraw(from_key):
        form = {"action": "withdraw_selected", "_selected_action": Assertion.objects.get(from_key=from_key).pk}
        return operator_client.post(get_admin_url(Assertion), form | {"_confirmed": 1}).text

    assert "is derived from the attribute maker" in withdraw("hub")
    withdraw("k0")
    assert hub.incoming_relationships.count() == 50
    assert Assertion.objects.count() == 51


def test_a_type_can_be_deleted_only_while_it_has_no_source(administrator_client, product):
    unused = define_entity_type("company", name="name")
    load_file("key,title\nA,x\n")
    assert administrator_client.post(get_admin_url(product, "delete"), {"post": "yes"}).status_code == 403
    administrator_client.post(get_admin_url(unused, "delete"), {"post": "yes"})
    assert EntityType.objects.get() == product


def test_only_an_administrator_removes_a_source_and_after_seeing_the_count(
    administrator_client, operator_client, product
):
    load_file("key,title\nA,x\nB,y\n")
    url = get_admin_url(product.sources.get(), "remove")
    assert operator_client.post(url, {"_confirmed": 1}).status_code == 403
    assert "This deletes 2 records" in administrator_client.get(url).text
    run_ready_chunks()
    assert len(get_stored_attributes()) == 2
    administrator_client.post(url, {"_confirmed": 1})
    run_ready_chunks()
    assert get_stored_attributes() == {}


def test_a_double_click_on_recompute_makes_one_job(operator_client):
    url = get_admin_url(Record, "recompute")
    key = re.search(r'name="idempotency_key" value="(.+?)"', operator_client.get(url).text)[1]
    for _ in range(2):
        operator_client.post(url, {"_confirmed": 1, "kind": "quality_score", "idempotency_key": key})
    assert Job.objects.get().title == "Score quality: all types"


def test_an_operator_cancels_and_retries_jobs_and_a_viewer_cannot(operator_client, viewer_client, product):
    job = submit_load("key,title\nA,x\n")
    assert viewer_client.post(get_admin_url(job), {"cancel": ""}).status_code == 403
    assert get_page_messages(run_action(operator_client, "cancel", job)) == ["Cancelled 1 of the jobs."]
    operator_client.post(get_admin_url(job), {"retry": ""})
    run_ready_chunks()
    assert list(get_stored_attributes()) == ["A"]


@pytest.fixture
def linked_records(product):
    define_entity_type("company", "{name}", name="name")
    load_file("key,name\nX,Lux Ltd\n", "company")
    load_file("key,title,maker\nA,Desk lamp,X\nlamp,Fan,Y\n")
    for kind in ("quality_score", "assertion_backfill", "assertion_resolve"):
        run_recomputation(kind)


def test_a_viewer_reads_every_page_and_starts_nothing(viewer_client, linked_records):
    for model in (EntityType, RecordSource, Record, Assertion, Job):
        assert viewer_client.get(get_admin_url(model)).status_code == 200
        for row in model.objects.all():
            assert viewer_client.get(get_admin_url(row)).status_code == 200
    assert "Lux Ltd" in viewer_client.get(get_admin_url(Record.objects.get(key="A"))).text
    for page in ("load_file", "recompute"):
        assert viewer_client.get(get_admin_url(Record, page)).status_code == 403


def test_records_are_found_by_key_label_source_and_quality(viewer_client, linked_records, product):
    def find_keys(query):
        return [
            record.key for record in viewer_client.get(f"{get_admin_url(Record)}?{query}").context["cl"].result_list
        ]

    assert find_keys("q=lamp") == ["lamp"]
    assert find_keys("q=LAMP") == ["A"]
    assert find_keys("quality=full") == ["X"]
    assert find_keys(f"from={product.sources.get().pk}") == ["A", "lamp"]
