"""Base classes of admin pages and forms."""
