from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("handbook", "0010_dead_letter_indexes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="candidate",
            name="one_queued_delete_per_entry",
        ),
        migrations.RemoveConstraint(
            model_name="conflict",
            name="one_open_conflict",
        ),
        migrations.RemoveConstraint(
            model_name="waitingevent",
            name="one_waiting_event_per_key",
        ),
        migrations.RemoveIndex(
            model_name="deadletter",
            name="open_dead_letter_by_entry",
        ),
        migrations.RemoveIndex(
            model_name="deadletter",
            name="open_dead_letter_in_order",
        ),
        migrations.AddIndex(
            model_name="deadletter",
            index=models.Index(
                condition=models.Q(("status", "open"), ("id__gt", 0)), fields=["id"], name="open_dead_letter_in_order"
            ),
        ),
        migrations.AddIndex(
            model_name="deadletter",
            index=models.Index(
                condition=models.Q(("status", "open")),
                fields=["entry_key"],
                include=("type",),
                name="open_dead_letter_by_entry",
            ),
        ),
        migrations.AddConstraint(
            model_name="candidate",
            constraint=models.UniqueConstraint(
                condition=models.Q(("resolution", "pending"), ("run", None)),
                fields=("entry",),
                include=("type",),
                name="one_queued_delete_per_entry",
            ),
        ),
        migrations.AddConstraint(
            model_name="conflict",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "open")), fields=("key",), include=("type",), name="one_open_conflict"
            ),
        ),
        migrations.AddConstraint(
            model_name="waitingevent",
            constraint=models.UniqueConstraint(fields=("key",), include=("type",), name="one_waiting_event_per_key"),
        ),
    ]
