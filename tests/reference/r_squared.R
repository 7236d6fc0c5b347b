# Writes r_squared.json: MuMIn's R^2 of every sub-model, by the names of its terms.
# Run from the project's root: Rscript tests/reference/r_squared.R
suppressMessages({library(MuMIn); library(MASS); library(survival); library(lme4)})
options(na.action = "na.fail")
cars <- read.csv("tests/data/mtcars.csv")
quine <- read.csv("tests/data/quine.csv")
sleep <- read.csv("tests/data/sleepstudy.csv")
ticks <- read.csv("examples/data/ticks.csv")
ticks$height <- (ticks$altitude - 460) / 36
ticks$any <- as.numeric(ticks$ticks > 0)

every <- function(fit, measure) {
  fits <- lapply(dredge(fit, evaluate = FALSE), eval)
  names(fits) <- sapply(fits, function(one) {
    terms <- attr(terms(nobars(formula(one))), "term.labels")
    if (length(terms)) paste(sort(terms), collapse = " + ") else "1"
  })
  lapply(fits, function(one) unname(suppressWarnings(measure(one))))
}
ratio <- function(fit, ...) {
  found <- r.squaredLR(fit, ...)
  c(found, attr(found, "adj.r.squared"))
}
mixed <- function(row) function(fit) r.squaredGLMM(fit)[row, ]
jsonlite::write_json(list(
  linear = every(lm(mpg ~ wt + hp, cars, weights = qsec), ratio),
  logit = every(glm(vs ~ wt + drat, binomial, cars), ratio),
  poisson = every(glm(carb ~ wt + hp, poisson, cars), ratio),
  gamma = every(glm(mpg ~ wt + hp, Gamma("log"), cars), ratio),
  negative_binomial = every(glm.nb(Days ~ Eth + Age, quine), ratio),
  ordered = every(polr(factor(gear) ~ wt + qsec, cars),
                  function(fit) ratio(fit, null = polr(factor(gear) ~ 1, cars))),
  cox = every(coxph(Surv(mpg, am) ~ wt + qsec, cars, ties = "breslow"), ratio),
  mixed_linear = every(lmer(Reaction ~ Days + (1 | Subject), sleep, REML = FALSE), mixed(1)),
  mixed_slope = list(Days = unname(mixed(1)(lmer(Reaction ~ Days + (Days | Subject), sleep, REML = FALSE)))),
  mixed_logit = every(glmer(any ~ height + (1 | brood), ticks, binomial), mixed("theoretical")),
  mixed_poisson = every(glmer(ticks ~ height + (1 | brood), ticks, poisson), mixed("lognormal"))
), "tests/reference/r_squared.json", digits = 8, pretty = TRUE)
