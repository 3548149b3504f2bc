"""Minimum roles and sample rows for accounts, alerts and the audit trail."""

from django.contrib.auth.models import User

from core.alerts import raise_alert
from tests.access.roles import SUPERUSER, VIEWER, expect_access

ADMIN_MODELS = {
    "auth.user": expect_access(view=SUPERUSER, edit=SUPERUSER, pages={"password_change": SUPERUSER}),
    "core.alert": expect_access(),
    "core.apitoken": expect_access(pages={"create": VIEWER}, actions={"revoke": VIEWER}),
    "core.auditevent": expect_access(),
}

API_ROUTES = {}


def create_sample_rows(rows):
    rows.decider = User.objects.create_superuser("decider")
    raise_alert("drill", "Only a drill.")
