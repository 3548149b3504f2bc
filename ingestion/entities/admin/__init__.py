from ingestion.entities.admin import records, types

__all__ = ["records", "types"]
