"""django-import-export in bulk mode, into Refdesk's table of records. Takes FILE, a number of rows, and countries."""

import os
import sys
import time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import django
import tablib
from django.conf import settings
from django.db import models
from psycopg.conninfo import conninfo_to_dict

countries = set(sys.argv[3:])
connection_info = conninfo_to_dict(os.environ["DATABASE_URL"])
database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": connection_info.pop("dbname"),
    "OPTIONS": connection_info,
}
settings.configure(DATABASES={"default": database}, DEFAULT_AUTO_FIELD="django.db.models.BigAutoField")
django.setup()

from import_export import instance_loaders, resources  # noqa: E402


class Record(models.Model):  # noqa: DJ008
    entity_type_id: Any = models.BigIntegerField(default=1)
    source: Any = models.TextField(default="acme")
    key: Any = models.TextField()
    label: Any = models.TextField()
    attributes: Any = models.JSONField()
    digest: Any = models.BigIntegerField(default=0)

    class Meta:
        app_label = "entities"


class Products(resources.ModelResource):
    class Meta:
        model = Record
        fields = import_id_fields = ("key",)
        instance_loader_class = instance_loaders.CachedInstanceLoader
        use_bulk = skip_diff = True

    def before_save_instance(self, instance: Record, row: dict[str, str], **kwargs: Any) -> None:
        if not row["title"] or row["origin"] not in countries:
            raise ValueError(row)
        row["price"] = f"{Decimal(row['price']).normalize():f}"
        instance.label = f"{row['brand']} {row['title']}"
        instance.attributes = {name: value for name, value in row.items() if name != "key"}


started = time.perf_counter()
with Path(sys.argv[1]).open() as file:
    dataset = tablib.Dataset().load("".join(islice(file, int(sys.argv[2]) + 1)), format="csv")
Products().import_data(dataset, raise_errors=True, use_transactions=True)
print(time.perf_counter() - started)
