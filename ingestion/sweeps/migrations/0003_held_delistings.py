import django.contrib.postgres.fields
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sources", "0002_status_flag"),
        ("sweeps", "0002_cursor_field_names"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="connection",
            name="listed_count",
            field=models.BigIntegerField(
                blank=True, help_text="The system's listed SKUs at the last count.", null=True
            ),
        ),
        migrations.AddField(
            model_name="cursor",
            name="incomplete_reason",
            field=models.TextField(blank=True, help_text="Why the end of the listing is unconfirmed."),
        ),
        migrations.CreateModel(
            name="HeldDelisting",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("customer", models.TextField(blank=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("superseded", "Superseded"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="held at")),
                ("cutoff", models.DateTimeField()),
                (
                    "skipped_skus",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True, default=list),
                ),
                ("unlisted_count", models.BigIntegerField(verbose_name="SKUs no longer listed")),
                ("listed_count", models.BigIntegerField(verbose_name="SKUs in total")),
                ("decided_at", models.DateTimeField(blank=True, null=True)),
                (
                    "decided_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="held_delistings", to="sources.source"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("status", "pending")),
                        fields=("source", "customer"),
                        name="one_pending_delisting_per_owner",
                    )
                ],
            },
        ),
    ]
