"""Each list's status, and the alerts that follow from it."""
