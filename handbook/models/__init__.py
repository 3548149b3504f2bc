from handbook.models.approvals import Approval, UnapprovedArchive
from handbook.models.entries import Change, Entry, SyncState, UniqueValue
from handbook.models.lists import Activity, CatalogRevision, ListState, ReferenceList
from handbook.models.pending import Conflict, DeadLetter, WaitingEvent
from handbook.models.runs import Candidate, Decision, ResyncRun, RunProgress
from handbook.models.sources import SourceState
from handbook.models.topics import DownstreamLag, PublishedTopic, PublisherState, SourceTopic

__all__ = [
    "Activity",
    "Approval",
    "Candidate",
    "CatalogRevision",
    "Change",
    "Conflict",
    "DeadLetter",
    "Decision",
    "DownstreamLag",
    "Entry",
    "ListState",
    "PublishedTopic",
    "PublisherState",
    "ReferenceList",
    "ResyncRun",
    "RunProgress",
    "SourceState",
    "SourceTopic",
    "SyncState",
    "UnapprovedArchive",
    "UniqueValue",
    "WaitingEvent",
]
