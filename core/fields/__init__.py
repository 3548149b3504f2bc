"""Field kinds and JSON paths, shared by lists, entity types and connectors."""
