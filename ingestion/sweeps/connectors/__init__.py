"""Connectors: which requests to send to a supplier, and how to parse the responses."""
