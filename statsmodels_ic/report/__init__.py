"""Tables and plots, drawn from plain frames and strings."""
