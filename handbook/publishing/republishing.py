from collections.abc import Mapping

from django.contrib.auth.models import User

from core import audit
from handbook.replica.writer import open_writer


def republish_entries(list_name: str, published_versions: Mapping[str, int], acting_user: User, reason: str) -> None:
    """Queue these keys' entries again, each under a version above the one that the topic has. One transaction."""
    with open_writer([list_name], timeout_seconds=None) as writer:
        with writer.edit_entries(list_name, published_versions) as editor:
            for key, version in published_versions.items():
                editor.republish_entry(editor.batch.rows[key], above_version=version, actor_id=acting_user.pk)
        details = {"list": list_name, "entries": len(published_versions)}
        audit.record_event("handbook.republished", actor=acting_user, target=None, reason=reason, **details)
