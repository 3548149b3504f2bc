import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sweeps", "0001_initial")]

    operations = [
        migrations.RenameField("cursor", "is_gapless", "is_complete"),
        migrations.RenameField("cursor", "saw_null", "needs_confirmation"),
        migrations.RenameField("cursor", "spared", "skipped_skus"),
        migrations.RenameField("cursor", "last_gapless_start", "last_complete_start"),
        migrations.AlterField(
            model_name="cursor",
            name="is_complete",
            field=models.BooleanField(
                default=False, help_text="The pass has missed no row but those of its skipped SKUs."
            ),
        ),
        migrations.AlterField(
            model_name="cursor",
            name="needs_confirmation",
            field=models.BooleanField(default=False, help_text="A page was ambiguous, so removals need two passes."),
        ),
        migrations.AlterField(
            model_name="cursor",
            name="skipped_skus",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                blank=True,
                default=list,
                help_text="SKUs whose row or batch failed, excluded from removals.",
            ),
        ),
    ]
