"""Fetching one page from a supplier: key rotation, rate limits, sessions and retries. It never uses PostgreSQL."""
