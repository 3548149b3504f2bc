import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("entities", "0002_faulty_records"),
        ("matching", "0002_index_format"),
    ]

    operations = [
        migrations.AlterField(
            model_name="artifact",
            name="entity_type",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="entities.entitytype",
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="entity_type",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="entities.entitytype",
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="entity_type",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="entities.entitytype"
            ),
        ),
        migrations.AlterField(
            model_name="matcher",
            name="entity_type",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.DO_NOTHING,
                primary_key=True,
                related_name="matcher",
                serialize=False,
                to="entities.entitytype",
            ),
        ),
        migrations.AlterField(
            model_name="review",
            name="entity_type",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="entities.entitytype",
            ),
        ),
    ]
