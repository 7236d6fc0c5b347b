"""The public functions, the `Comparison` that they return, and its tables and plots."""
