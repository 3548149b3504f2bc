from core.accounts import admin as accounts
from core.admin import audit, schedules

__all__ = ["accounts", "audit", "schedules"]
