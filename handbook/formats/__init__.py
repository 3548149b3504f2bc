"""The serialization formats of Kafka messages, and the schemas that describe them."""
