from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.db.models.functions import Now

from sources.origins import get_origin, validate_base_url
from sources.rates import validate_rate
from sources.states import BADGE_VARIANTS, KeyHealth, RegistryStatus, WorkKind

validate_name = RegexValidator(
    r"\A[a-z0-9][a-z0-9_-]*\Z", "Use lower-case letters, digits, - and _, starting with a letter or a digit."
)


class Source(models.Model):
    """An outside platform that we collect from."""

    name = models.CharField(max_length=50, unique=True, validators=[validate_name])
    platform = models.CharField(max_length=50, default="http", validators=[validate_name])
    base_url = models.CharField(
        "base URL",
        max_length=500,
        validators=[validate_base_url],
        help_text="Keys are sent to this host only. If you change the host, enter each key's secret again.",
    )
    obey_robots = models.BooleanField("obey robots.txt", default=False)
    registry_status = models.CharField("status", max_length=20, choices=RegistryStatus, null=True, blank=True)
    registry_status_changed_at = models.DateTimeField("since", null=True, blank=True)
    seeded_at = models.DateTimeField("first collected", null=True, blank=True)
    disabled_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def origin(self) -> str:
        return get_origin(self.base_url)

    @property
    def badge_variant(self) -> str:
        return BADGE_VARIANTS.get(self.registry_status or "", "")


class StatusChange(models.Model):
    source = models.ForeignKey(Source, models.CASCADE, related_name="status_changes")
    at = models.DateTimeField(db_default=Now())
    previous = models.CharField(max_length=20, choices=RegistryStatus, null=True)
    status = models.CharField(max_length=20, choices=RegistryStatus)
    cause = models.TextField()
    actor = models.ForeignKey(User, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.previous} → {self.status}"


class SourceHealth(models.Model):
    """The results of recent collections. It is updated whether or not status tracking is enabled."""

    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="health")
    consecutive_failures = models.PositiveIntegerField(default=0)
    failing_since = models.DateTimeField(null=True, blank=True)
    broken_since = models.DateTimeField(null=True, blank=True)
    access_restricted = models.BooleanField(default=False)
    last_error = models.TextField(blank=True)
    last_success_at = models.DateTimeField(null=True, blank=True)
    # The source was disabled or unsupported, and nothing has been collected since.
    starting_over = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Health of {self.source}"


def all_work_kinds() -> list[str]:
    return list(WorkKind.values)


class Credential(models.Model):
    """A key to a source: the system's own, or one customer's."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="credentials")
    ref = models.CharField(
        "name", max_length=100, unique=True, validators=[validate_name], help_text="Stands for the key in every log."
    )
    customer = models.CharField(
        max_length=100, blank=True, validators=[validate_name], help_text="Leave it empty for a system key."
    )
    username = models.CharField(max_length=200, blank=True, help_text="For Basic auth and logins.")
    encrypted_secret = models.TextField(editable=False)
    # The origin for which the secret was entered, so that editing the base URL cannot send it to another host.
    origin = models.TextField(editable=False)
    kinds = ArrayField(models.CharField(max_length=20, choices=WorkKind), default=all_work_kinds, verbose_name="may do")
    budget = models.CharField(
        max_length=20,
        blank=True,
        validators=[validate_rate],
        help_text="Such as 5/s, 150/30s or 1000/h. Leave it empty for the connector's own limit.",
    )
    is_active = models.BooleanField("active", default=True)
    health = models.CharField(max_length=20, choices=KeyHealth, default=KeyHealth.HEALTHY, editable=False)
    last_error = models.TextField(blank=True, editable=False)
    last_used_at = models.DateTimeField("last used", null=True, editable=False)
    request_count = models.BigIntegerField("requests", default=0, editable=False)
    failure_count = models.BigIntegerField("failures", default=0, editable=False)

    class Meta:
        verbose_name = "key"
        ordering = ["id"]

    def __str__(self) -> str:
        return self.ref

    def clean(self) -> None:
        # An imported cursor `russvet_stock:<key>` would be taken for the source's own.
        is_new_name = not Credential.objects.filter(pk=self.pk, ref=self.ref).exists()
        if is_new_name and Source.objects.filter(name=self.ref).exists():
            raise ValidationError({"ref": f"A source has this name. Choose another, such as {self.ref}-1."})

    @property
    def is_healthy(self) -> bool:
        """Whether the key may be sent to its source's present origin, and no request has shown it to fail."""
        return self.is_active and self.origin == self.source.origin and self.health == KeyHealth.HEALTHY

    @property
    def badge_variant(self) -> str:
        return BADGE_VARIANTS[self.health]
