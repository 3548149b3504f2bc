"""Sending the replica downstream, and checking what arrived."""
