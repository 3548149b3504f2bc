"""Dispatching, running and recovering chunks."""
