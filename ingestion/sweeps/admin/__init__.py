from ingestion.sweeps.admin import delistings, offers, sources, transport_log

__all__ = ["delistings", "offers", "sources", "transport_log"]
