import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("entities", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Matcher",
            fields=[
                (
                    "entity_type",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="matcher",
                        serialize=False,
                        to="entities.entitytype",
                    ),
                ),
                (
                    "match_threshold",
                    models.FloatField(default=0.6, help_text="A pair at least this likely is a match."),
                ),
                (
                    "review_threshold",
                    models.FloatField(default=0.2, help_text="A pair at least this likely, if no match, is reviewed."),
                ),
                ("indexed_revision", models.BigIntegerField(null=True)),
                ("scored_revision", models.BigIntegerField(null=True)),
                ("clustered_at", models.DateTimeField(null=True)),
                ("record_count", models.BigIntegerField(default=0, verbose_name="records")),
                ("cluster_count", models.BigIntegerField(default=0, verbose_name="clusters")),
                ("review_count", models.BigIntegerField(default=0, verbose_name="to review")),
                ("caveat", models.TextField(blank=True, help_text="What kept the last run from learning.")),
            ],
            options={
                "verbose_name": "matched type",
            },
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("size", models.IntegerField(verbose_name="records")),
                (
                    "entity_type",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="entities.entitytype",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("left_source", models.TextField(db_collation="C")),
                ("left_key", models.TextField(db_collation="C")),
                ("right_source", models.TextField(db_collation="C")),
                ("right_key", models.TextField(db_collation="C")),
                ("verdict", models.CharField(choices=[("same", "Same"), ("different", "Different")], max_length=10)),
                ("reason", models.TextField(blank=True)),
                ("decided_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "decided_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "entity_type",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="entities.entitytype"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Member",
            fields=[
                (
                    "record",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="member",
                        serialize=False,
                        to="entities.record",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="members",
                        to="matching.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("probability", models.FloatField()),
                ("prior", models.FloatField(help_text="In bits, the odds of a match before any field is compared.")),
                ("evidence", models.JSONField(help_text="For each field, how it agrees and its weight in bits.")),
                (
                    "entity_type",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="entities.entitytype",
                    ),
                ),
                (
                    "left",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="entities.record",
                    ),
                ),
                (
                    "right",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="entities.record",
                    ),
                ),
            ],
            options={
                "verbose_name": "pair to review",
                "verbose_name_plural": "pairs to review",
            },
        ),
        migrations.CreateModel(
            name="Artifact",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(db_collation="C")),
                ("data", models.BinaryField()),
                (
                    "entity_type",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="entities.entitytype",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("entity_type", "name"), name="one_artifact_per_name")],
            },
        ),
        migrations.AddIndex(
            model_name="cluster",
            index=models.Index(fields=["-size", "id"], name="largest_clusters_first"),
        ),
        migrations.AddIndex(
            model_name="review",
            index=models.Index(fields=["-probability", "id"], name="likeliest_reviews_first"),
        ),
        migrations.AddConstraint(
            model_name="review",
            constraint=models.UniqueConstraint(fields=("left", "right"), name="one_review_per_pair"),
        ),
        # Compressing arrays of numbers would take longer than computing them.
        migrations.RunSQL("ALTER TABLE matching_artifact ALTER data SET STORAGE EXTERNAL", migrations.RunSQL.noop),
    ]
