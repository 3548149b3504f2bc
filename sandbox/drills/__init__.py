"""Fault drills: the real processes under load and under faults, checked against a log of what was sent to them."""
