"""Held-out log densities, and the stacking weights that follow from them."""
