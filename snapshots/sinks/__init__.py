"""Destinations of a snapshot: a file or a Kafka topic."""
