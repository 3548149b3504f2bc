"""The handbook data set. No other part of `snapshots` imports `handbook`."""
