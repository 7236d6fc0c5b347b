# Inclusion Bayes factors from bayestestR, on BIC's evidences, and subsets from MuMIn.
# Run from this folder: Rscript inclusion.R
suppressMessages({library(bayestestR); library(MuMIn); library(jsonlite)})
options(na.action = "na.fail")
cars <- read.csv("../data/mtcars.csv")
every <- dredge(lm(mpg ~ wt * am * vs + qsec, cars), rank = "BIC", evaluate = FALSE)
fits <- lapply(every, eval)
some <- lapply(c(mpg ~ 1, mpg ~ wt, mpg ~ am, mpg ~ wt + am, mpg ~ wt * am, mpg ~ wt + qsec),
               function(formula) lm(formula, cars))
inclusion <- function(fits, matched) {
  factors <- do.call(bayesfactor_models, c(unname(fits), denominator = 1, verbose = FALSE))
  table <- as.data.frame(bayesfactor_inclusion(factors, match_models = matched))
  list(term = rownames(table), prior = table$p_prior, posterior = table$p_posterior,
       log_bayes_factor = table$log_BF)
}
near <- subset(dredge(lm(mpg ~ wt + hp + qsec + am + drat, cars)), delta <= 2)
write_json(list(
  every = list(all = inclusion(fits, FALSE), matched = inclusion(fits, TRUE)),
  some = list(all = inclusion(some, FALSE), matched = inclusion(some, TRUE)),
  subset = list(weight = as.numeric(near$weight), coefficients = as.list(coef(model.avg(near), full = TRUE)))
), "inclusion.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
