"""Time series, which forecast."""
