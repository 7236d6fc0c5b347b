"""The space of a fit's sub-models, and the engines that score it."""
