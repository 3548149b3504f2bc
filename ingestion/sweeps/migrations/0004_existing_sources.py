from typing import Any

from django.db import migrations
from django.db.models.functions import Floor

HTTP_PLATFORMS = ("http", "etm", "iek", "russvet", "systeme")


def update_connections(apps: Any, schema_editor: Any) -> None:
    for connection in apps.get_model("sweeps", "Connection").objects.select_related("source"):
        offers = apps.get_model("sweeps", "Offer").objects.filter(source=connection.source, customer="")
        connection.listed_count = offers.filter(delisted_at=None).count() or None
        # The text "1.200" was read as 1.2, and would now be rejected as ambiguous. A comma was an error, so a stored
        # fraction shows that the source writes decimal points.
        prices = apps.get_model("sweeps", "Offer").objects.filter(source=connection.source, price__isnull=False)
        if (
            connection.source.platform in HTTP_PLATFORMS
            and "decimal_comma" not in connection.settings
            and prices.exclude(price=Floor("price")).exists()
        ):
            connection.settings = f"decimal_comma = false\n{connection.settings}"
        connection.save()


class Migration(migrations.Migration):
    dependencies = [("sweeps", "0003_held_delistings")]

    operations = [migrations.RunPython(update_connections, migrations.RunPython.noop)]
