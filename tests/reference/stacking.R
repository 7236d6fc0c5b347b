# Stacking weights from loo, on held-out log densities of Gaussian and t models of simulated data.
# Run from this folder: Rscript stacking.R
suppressMessages({library(loo); library(jsonlite)})
set.seed(1)
one <- function(n, means, spreads) {
  y <- c(rt(n - 2, 4), 9, -6)
  densities <- round(mapply(function(m, s) dnorm(y, m, s, log = TRUE), means, spreads), 4)
  list(densities = densities, weights = as.numeric(stacking_weights(densities)))
}
write_json(list(
  one(40, c(0, 0), c(1, 4)),
  one(60, c(-1, 0, 1, 0, 0.1), c(1, 0.7, 1, 5, 0.75)),
  one(30, rnorm(12), exp(rnorm(12, 0.3, 0.6)))
), "stacking.json", digits = NA)
