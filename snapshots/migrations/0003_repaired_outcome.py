from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("snapshots", "0002_switches")]

    operations = [
        migrations.AlterField(
            model_name="delivery",
            name="outcome",
            field=models.TextField(
                choices=[
                    ("sent", "Sent"),
                    ("verified", "Verified"),
                    ("repaired", "Repaired"),
                    ("mismatched", "Mismatched"),
                    ("failed", "Failed"),
                ]
            ),
        ),
    ]
