from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("entities", "0003_row_cache"),
    ]

    operations = [
        migrations.AddField(
            model_name="attribute",
            name="list_name",
            field=models.CharField(
                blank=True, help_text="For an entry: its handbook list.", max_length=100, verbose_name="list"
            ),
        ),
        migrations.AlterField(
            model_name="attribute",
            name="kind",
            field=models.CharField(
                choices=[
                    ("text", "Text"),
                    ("name", "Name"),
                    ("identifier", "Identifier"),
                    ("category", "Category"),
                    ("number", "Number"),
                    ("date", "Date"),
                    ("country", "Country"),
                    ("currency", "Currency"),
                    ("language", "Language"),
                    ("region", "Region"),
                    ("city", "City"),
                    ("entry", "Entry"),
                    ("reference", "Reference"),
                ],
                default="text",
                max_length=20,
            ),
        ),
    ]
