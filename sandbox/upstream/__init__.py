"""A simulated Talent Handbook: it owns real reference lists, sends them to Kafka, and sends no deletions."""
