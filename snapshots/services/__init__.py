"""The use cases that the admin, the command and the tasks call."""
