"""What a fit was fitted to: formulas, terms, rows, and new rows to predict at."""
