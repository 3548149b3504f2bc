import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("observability", "0001_initial")]

    operations = [
        migrations.RenameModel("Pulse", "SchedulerHeartbeat"),
        migrations.RenameField("SchedulerHeartbeat", "at", "recorded_at"),
        migrations.RenameModel("Notice", "AlertNotification"),
        migrations.AlterField(
            "AlertNotification",
            "alert",
            models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="notifications",
                to="core.alert",
            ),
        ),
        migrations.RemoveConstraint("AlertNotification", "one_notice_per_event"),
        migrations.AddConstraint(
            "AlertNotification",
            models.UniqueConstraint(fields=("alert", "channel", "event"), name="one_notification_per_event"),
        ),
    ]
