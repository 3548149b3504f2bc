import io

import xlsxwriter
from django.contrib.auth.models import User
from django.core.files.base import ContentFile

from core.accounts.roles import get_system_user
from core.jobs.execution.worker import run_ready_chunks
from core.jobs.uploads.row_errors import build_errors_response
from core.jobs.uploads.storage import store_upload
from handbook.services.archiving import archive_entries
from ingestion.entities.models import Attribute, EntityType, Record
from ingestion.entities.services.definitions import define_type
from ingestion.entities.services.loads import start_load
from ingestion.entities.services.recomputations import start_recomputation
from tests.handbook.support import apply_rows


def define_entity_type(name, label="", /, **attributes):
    """Each attribute is a kind, or a dictionary of fields."""
    fields = {key: {"kind": value} if isinstance(value, str) else value for key, value in attributes.items()}
    return define_type(
        definition=EntityType(name=name, label=label),
        attributes=[Attribute(name=key, **value) for key, value in fields.items()],
        acting_user=get_system_user(),
    )


def create_entries(entry_type, *events):
    """Put entries into the handbook."""
    apply_rows(entry_type, *events)


def archive_entry(entry_key):
    archive_entries(keys=[entry_key], acting_user=User.objects.get_or_create(username="archiver", is_superuser=True)[0])


def submit_load(content, entity_type="product", source="acme", **options):
    file = ContentFile(content.encode() if isinstance(content, str) else content, name="file.csv")
    user = get_system_user()
    upload = store_upload(file=file, acting_user=user)
    return start_load(entity_type=entity_type, source=source, upload=upload, acting_user=user, **options)


def run_job(job):
    run_ready_chunks()
    job.refresh_from_db()
    return job


def load_file(*arguments, **options):
    return run_job(submit_load(*arguments, **options))


def run_recomputation(kind, entity_type=None):
    return run_job(start_recomputation(kind=kind, entity_type=entity_type, acting_user=get_system_user()))


def get_outcome(job):
    return job.status, job.rows_ok, job.rows_failed


def get_errors(job):
    return list(job.row_errors.order_by("row_number", "id").values_list("row_number", "column", "reason"))


def get_stored_attributes(attribute=None, source="acme"):
    """The attributes of a source's records by key, or one of them."""
    records = Record.objects.filter(source=source).order_by("key").values_list("key", "attributes")
    return {key: attributes[attribute] if attribute else attributes for key, attributes in records}


def download_errors(job):
    return b"".join(build_errors_response(job).streaming_content).decode()


def build_workbook(rows):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return content.getvalue()
