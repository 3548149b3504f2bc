"""The replica to and from table files."""
