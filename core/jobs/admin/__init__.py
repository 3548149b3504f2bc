from core.jobs.admin import jobs

__all__ = ["jobs"]
