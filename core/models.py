from django.contrib.auth.models import User
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models.functions import Now


class AuditEvent(models.Model):
    """Who did what, when and why. A trigger rejects updates and deletes."""

    at = models.DateTimeField("when", db_default=Now())
    actor = models.ForeignKey(User, models.PROTECT, related_name="+")
    action = models.CharField(max_length=100)
    target_type = models.CharField(max_length=100, blank=True)
    target_id = models.TextField(blank=True)
    target_label = models.TextField("target", blank=True)
    reason = models.TextField(blank=True)
    details = models.JSONField(default=dict, encoder=DjangoJSONEncoder)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["target_type", "target_id"])]

    def __str__(self) -> str:
        return f"{self.action} {self.target_label}".strip()


class Alert(models.Model):
    """One occurrence of a problem, open from `raised_at` until its cause is resolved."""

    kind = models.CharField(max_length=100)
    subject = models.TextField(blank=True, help_text="What it is about, where a kind can be open for several things.")
    message = models.TextField()
    link = models.TextField(blank=True, help_text="The admin page on which to act.")
    raised_at = models.DateTimeField(db_default=Now())
    cleared_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(
                fields=["kind", "subject"], condition=models.Q(cleared_at=None), name="one_open_alert_per_cause"
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}".strip()


class ApiToken(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=100, blank=True)
    prefix = models.CharField("begins with", max_length=12)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(db_default=Now())
    revoked_at = models.DateTimeField(null=True, blank=True)
    idempotency_key = models.CharField(max_length=100, null=True, editable=False)

    class Meta:
        verbose_name = "API token"
        ordering = ["-id"]
        constraints = [models.UniqueConstraint(fields=["user", "idempotency_key"], name="one_token_per_submission")]

    def __str__(self) -> str:
        return f"{self.prefix}…"


class OidcIdentity(models.Model):
    """Links a user to an account at the OpenID Connect provider."""

    user = models.OneToOneField(User, models.CASCADE, related_name="oidc_identity")
    issuer = models.TextField()
    subject = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_identity")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class Role(models.Model):  # noqa: DJ008
    """Holds the four permissions of `core.accounts.roles`. It has no table."""

    class Meta:
        managed = False
        default_permissions = ()
        permissions = [
            ("view", "Read everything"),
            ("operate", "Run resyncs, replays, sweeps, loads, jobs and snapshots"),
            ("administer", "Load handbook files; edit sources, credentials, entity types, schedules and flags"),
            ("decide", "Archive, keep and restore entries"),
        ]
