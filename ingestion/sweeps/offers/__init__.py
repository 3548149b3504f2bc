"""Reading and writing offers."""
