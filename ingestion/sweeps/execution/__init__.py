"""Running a sweep: its feed tasks, cursors, key pool and batched writes."""
