"""The orders data set: a deterministic simulation of an online shop."""
