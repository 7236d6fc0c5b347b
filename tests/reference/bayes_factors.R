# Writes bayes_factors.json. Run from the project's root: Rscript tests/reference/bayes_factors.R
suppressMessages({library(BayesFactor); library(jsonlite)})
log_bf <- function(x) extractBF(x, logbf = TRUE)$bf
scales <- c(0.5, sqrt(2) / 2, 1)

samples <- list(
  sleep = with(sleep, extra[group == 2] - extra[group == 1]),
  shoes = with(MASS::shoes, B - A),
  weights = PlantGrowth$weight - 5
)
one_sample <- lapply(samples, function(d) {
  list(values = d, log_bf = sapply(scales, function(r) log_bf(ttestBF(d, rscale = r))))
})
two <- list(sleep = with(sleep, data.frame(y = extra, g = group)),
            cars = with(mtcars, data.frame(y = mpg, g = factor(am))))
two_samples <- lapply(two, function(d) {
  found <- sapply(scales, function(r) log_bf(ttestBF(formula = y ~ g, data = d, rscale = r)))
  list(y = d$y, g = d$g, log_bf = found)
})
regression <- lapply(scales, function(r) {
  found <- regressionBF(mpg ~ wt + hp + qsec + drat, mtcars, rscaleCont = r, progress = FALSE)
  as.list(setNames(log_bf(found), rownames(extractBF(found))))
})
answers <- list(scales = scales, one_sample = one_sample, two_samples = two_samples,
                regression = regression, shoes = MASS::shoes)
write_json(answers, "tests/reference/bayes_factors.json", digits = 10, auto_unbox = TRUE)
