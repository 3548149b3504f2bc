from django.db import models
from django.db.models.functions import Now

from core.models import Alert


class AlertNotification(models.Model):
    """Records that the `raised` or `cleared` event of an alert was sent to one channel."""

    class Event(models.TextChoices):
        RAISED = "raised"
        CLEARED = "cleared"

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="notifications", db_index=False)
    channel = models.CharField(max_length=20)
    event = models.CharField(max_length=20, choices=Event.choices)
    sent_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["alert", "channel", "event"], name="one_notification_per_event")]

    def __str__(self) -> str:
        return f"{self.alert} {self.event}, by {self.channel}"


class SchedulerHeartbeat(models.Model):
    """One row: when a periodic task last ran. Periodic tasks raise the alerts, so no alert reports their failure."""

    recorded_at = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.recorded_at)
