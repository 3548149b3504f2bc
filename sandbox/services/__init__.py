"""Real PostgreSQL, Redis and Kafka servers on loopback, which need neither Docker nor root."""
