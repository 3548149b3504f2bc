"""Loading a finished catalog as the records of the source's entity type."""

from tempfile import TemporaryFile

import orjson
from django.core.files import File

from core.errors import Refused
from core.jobs.uploads import storage
from core.jobs.work import RejectedRow, Work
from core.tables.options import ReadOptions
from ingestion.entities.services.loads import start_load
from ingestion.sweeps.connector_config import get_connection
from ingestion.sweeps.offers.queries import find_offers
from sources.models import Source


def load_catalog(work: Work, source: Source) -> None:
    """A record's key is the SKU. Each attribute takes the field of its name, and `title` the offer's name."""
    entity_type = get_connection(source).entity_type
    if entity_type is None:
        return
    attribute_names = list(entity_type.attributes.values_list("name", flat=True))
    offers = find_offers(source=source.name).order_by("sku").values("sku", "name", "price", "currency", "attributes")
    with TemporaryFile() as file:
        for number, offer in enumerate(offers.iterator()):
            work.progress(0, note=f"Writing records: {number:,}")
            fields = {"title": offer["name"], **offer["attributes"], **offer}
            record = {"sku": offer["sku"], **{name: fields.get(name) for name in attribute_names}}
            file.write(orjson.dumps(record, default=str, option=orjson.OPT_APPEND_NEWLINE))
        file.flush()
        try:
            with work.transaction():
                upload = storage.store_upload(file=File(file, name=f"{source}.jsonl"), acting_user=work.user)
                job = start_load(
                    acting_user=work.user,
                    entity_type=entity_type.name,
                    source=source.name,
                    upload=upload,
                    key_column="sku",
                    read_options=ReadOptions(decimal_mark="point"),
                )
                work.report(load_job=f"Job {job.pk}")
        except Refused as error:
            work.record_row_errors(
                [RejectedRow(None, "", f"The catalog was not loaded as {entity_type} records. {error}", {})]
            )
