"""What is stored about a list's source besides its definition."""

from django.db import models


class SourceState(models.Model):
    """A list's secret, schedule and last pull. The row exists once any of them does."""

    type = models.TextField(primary_key=True)
    encrypted_secret = models.TextField(blank=True)
    # The source for which the secret was entered, and to which alone it is sent: see `source_secrets`.
    secret_scope = models.TextField(blank=True)

    timing = models.JSONField(null=True)  # A `core.schedules.Timing`.
    scheduled_at = models.DateTimeField(null=True)  # When the schedule last started a run, or else was saved.
    schedule_error = models.TextField(blank=True)

    # Jobs are pruned, so this is not a foreign key.
    pull_job_id = models.BigIntegerField(null=True)
    is_pulling = models.BooleanField(default=False)
    pull_error = models.TextField(blank=True)
    # Of the last complete pull.
    pulled_at = models.DateTimeField(null=True)
    row_count = models.BigIntegerField(null=True)
    # What recognizes the same content, and the state of the replica that equals it: "" if the replica did not.
    conditional_headers = models.JSONField(default=dict)
    content_digest = models.TextField(blank=True)
    replica_fingerprint = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.type
