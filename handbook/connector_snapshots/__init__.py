"""Asks a Debezium connector for an incremental snapshot as a run's re-emission, and finds out when it is complete."""
