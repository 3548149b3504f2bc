"""The use cases of sweeps."""
