# Writes mixed.json. Run from this folder: Rscript mixed.R
library(lme4)

set.seed(3)
n <- 150
trial <- data.frame(
  g = sample(15, n, replace = TRUE, prob = 1:15), a = sample(3, n, replace = TRUE),
  b = sample(9, n, replace = TRUE), x = round(rnorm(n, 3), 2), z = round(rnorm(n), 2),
  noise = round(rnorm(n), 2)
)
trial$y <- with(trial, round(
  1 + x + rnorm(15)[g] + 0.6 * rnorm(15)[g] * x + 0.5 * rnorm(15)[g] * z +
    rnorm(45)[3 * g + a - 3] + 0.8 * rnorm(9)[b] + rnorm(n), 2
))
sleep <- read.csv("../data/sleepstudy.csv")

score <- function(formula, data) {
  fit <- lmer(formula, data, REML = FALSE, control = lmerControl(optimizer = "bobyqa"))
  list(
    llf = as.numeric(logLik(fit)), k = attr(logLik(fit), "df"), aicc = MuMIn::AICc(fit),
    params = unname(fixef(fit)), bse = unname(sqrt(diag(as.matrix(vcov(fit))))),
    scale = sigma(fit)^2
  )
}
answers <- list(
  intercept = score(Reaction ~ Days + (1 | Subject), sleep),
  slope = score(Reaction ~ Days + (Days | Subject), sleep),
  slope_only = score(Reaction ~ Days + (0 + Days | Subject), sleep),
  uncorrelated = score(Reaction ~ Days + (Days || Subject), sleep),
  two_slopes = score(y ~ x + (x + z | g), trial),
  two_sets = score(y ~ x + (x | g) + (0 + z | g), trial),
  nested = score(y ~ x + (x | g) + (1 | g:a), trial),
  crossed = score(y ~ x + (1 | g) + (1 | b), trial),
  singular = score(noise ~ x + (z | g), trial)
)
jsonlite::write_json(
  list(answers = answers, trial = as.list(trial)), "mixed.json", auto_unbox = TRUE, digits = 9
)
