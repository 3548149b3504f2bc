"""Kafka clients, topics, and the threads that run Kafka loops."""
