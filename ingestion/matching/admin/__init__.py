from ingestion.matching.admin import clusters, decisions, matchers, reviews

__all__ = ["clusters", "decisions", "matchers", "reviews"]
