"""The likelihood of models with random effects."""
