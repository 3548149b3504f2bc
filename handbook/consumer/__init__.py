"""Reading the source's Kafka topics."""
