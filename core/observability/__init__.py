"""Health checks, metrics, traces, and the delivery of alerts."""
