"""A run's log lines and spans, all under its correlation id."""

from datetime import datetime
from functools import partial
from typing import Any

import structlog
from django.db import transaction
from opentelemetry import trace

from handbook.models import ResyncRun
from handbook.replica.statistics import COUNTER_NAMES
from handbook.timestamps import to_microseconds

log = structlog.get_logger("handbook.resync")


def log_event(event: str, run: ResyncRun, **details: Any) -> None:
    counters = {
        progress.type: {
            name: count for name in (*COUNTER_NAMES, "seen", "candidates") if (count := getattr(progress, name))
        }
        for progress in run.progress.all()
    }
    transaction.on_commit(partial(log.info, event, **_get_run_attributes(run), counters=counters, **details))


def record_span(name: str, run: ResyncRun, started_at: datetime, ended_at: datetime) -> None:
    """A run outlives any process, so each span is written once it has ended. The correlation id is its trace id."""
    trace_id = run.correlation_id.int
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    parent = trace.NonRecordingSpan(trace.SpanContext(trace_id, trace_id >> 64, is_remote=True, trace_flags=sampled))
    span = trace.get_tracer("refdesk.handbook").start_span(
        name,
        context=trace.set_span_in_context(parent),
        attributes={**_get_run_attributes(run), "status": str(run.status)},
        start_time=to_microseconds(started_at) * 1000,
    )
    transaction.on_commit(partial(span.end, end_time=to_microseconds(ended_at) * 1000))


def _get_run_attributes(run: ResyncRun) -> dict[str, Any]:
    return {"run": run.pk, "mode": str(run.mode), "correlation_id": str(run.correlation_id)}
