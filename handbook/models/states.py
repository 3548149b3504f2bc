from django.db.models import TextChoices


class Cause(TextChoices):
    """Why an entry changed."""

    SOURCE = "source", "Event from the source"
    FILE = "file", "File load"
    REEMISSION_FILE = "reemission_file", "File given to a resync"
    REPLAY = "replay", "Replayed dead letter"
    CONFLICT = "conflict", "Accepted conflict"
    ARCHIVED = "archived"
    RESTORED = "restored"
    REDEFINED = "redefined", "Change of the list's definition"
    REPUBLISHED = "republished"


class Mode(TextChoices):
    BOOTSTRAP = "bootstrap"
    RECONCILIATION = "reconciliation"


class RunStatus(TextChoices):
    RUNNING = "running"
    AWAITING_REVIEW = "awaiting_review", "Awaiting review"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def can_transit_to(self, target: RunStatus) -> bool:
        if self is RunStatus.AWAITING_REVIEW:
            return target in (RunStatus.COMPLETED, RunStatus.CANCELLED)
        if self is RunStatus.COMPLETED:
            return target is RunStatus.AWAITING_REVIEW  # When a decision to keep is undone.
        return self is RunStatus.RUNNING and target is not self


ACTIVE_STATUSES = (RunStatus.RUNNING, RunStatus.AWAITING_REVIEW)


class ClosedBy(TextChoices):
    QUIET = "quiet", "after the quiet period"
    TIMEOUT = "timeout", "on timeout"
    SOURCE = "source", "when the source had sent everything"
    MANUAL = "hand", "by hand"
    CANCELLATION = "cancellation", "when the run was cancelled"


class Resolution(TextChoices):
    PENDING = "pending"
    ARCHIVED = "archived"
    KEPT = "kept"
    # Its run was cancelled, or the source sent the deleted entry again.
    WITHDRAWN = "withdrawn"


class Recommendation(TextChoices):
    ARCHIVE = "archive"
    CHECK = "check", "Check with the source"
    KEEP = "keep"
    SUSPECT = "suspect"


class TwinReason(TextChoices):
    """Why an entry is proposed as a candidate's successor, strongest first."""

    KEY_CHANGED = "key_changed", "The source changed its key"
    SAME_CODE = "same_code", "It claims the same unique value"
    SAME_NAME = "same_name", "It has the same name"
    SIMILAR_NAME = "similar_name", "It has a similar name at the same coordinates"


class Finding(TextChoices):
    """The evidence that decided a candidate's recommendation. `classify_candidates.sql` takes the first that fits."""

    SENT_SINCE = "sent_since", "The source has sent it since the window opened."
    DELETED = "deleted", "The source sent a delete for it."
    TIMED_OUT = "timed_out", "The window timed out, so the re-emission may be partial."
    CLOSED_EARLY = "closed_early", "The window was closed by hand while entries were still arriving."
    SHORT_OF_COUNTS = "short_of_counts", "Fewer entries arrived than the source says it has."
    UNIDENTIFIED_DEAD_LETTERS = "unread_letters", "An open dead letter has no readable id, and may be this entry."
    TYPE_MISSING = "type_missing", "Over 10% of this list is missing."
    RUN_MISSING = "run_missing", "Over a third of all the run's entries are missing."
    GROUP_MISSING = "country_missing", "Over 10% of the entries in its group are missing."
    LIVE_CHILDREN = "live_children", "It has live children that are not candidates."
    EMBEDDED_ONLY = "region_of_cities", "It arrives only inside other entries, so it may merely have lost those."
    COUNTS_MET = "counts_met", "As many entries arrived as the source says it has, and this was not among them."
    CODE_CLAIMED = "code_claimed", "A dead letter claims one of its unique values."
    NOT_RECEIVED = "silence", "The source did not send it. Silence alone does not prove a deletion."

    @property
    def recommendation(self) -> Recommendation:
        match self:
            case Finding.SENT_SINCE:
                return Recommendation.KEEP
            case Finding.DELETED | Finding.COUNTS_MET | Finding.CODE_CLAIMED:
                return Recommendation.ARCHIVE
            case Finding.NOT_RECEIVED:
                return Recommendation.CHECK
            case _:
                return Recommendation.SUSPECT
