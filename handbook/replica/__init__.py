"""The replica: its merge rules, its one writer, and reading it."""
