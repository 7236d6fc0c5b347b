# Writes search.json. Run from the project's root: Rscript tests/reference/search.R
suppressMessages({
  library(MuMIn); library(MASS); library(nnet); library(pscl); library(betareg)
  library(survival); library(lme4); library(jsonlite)
})
options(na.action = "na.fail")
quine <- read.csv("tests/data/quine.csv", stringsAsFactors = TRUE)
cars <- transform(read.csv("tests/data/mtcars.csv"), share = mpg / 40)
air <- na.omit(read.csv("tests/data/airquality.csv"))

fits <- list(
  negative_binomial = glm.nb(Days ~ Eth + Sex + Age + Lrn, quine),
  inflated = zeroinfl(Days ~ Eth + Lrn | Sex + Eth, quine, reltol = 1e-14),
  hurdle = hurdle(Days ~ Eth + Sex | Eth + Sex, quine, zero.dist = "poisson", reltol = 1e-14),
  ordered = polr(Age ~ Days + Eth + Sex + Lrn, quine, Hess = TRUE, control = list(reltol = 1e-14)),
  multinomial = multinom(Age ~ Days + Eth + Sex, quine, trace = FALSE, reltol = 1e-14),
  beta = betareg(share ~ wt + hp + qsec + drat, cars),
  cox = coxph(Surv(Ozone) ~ Wind + Temp + Month + Day, air),
  mixed = lmer(Ozone ~ Wind + Temp + Day + (1 | Month), air, REML = FALSE)
)
answers <- lapply(fits, function(fit) {
  table <- suppressMessages(dredge(fit))
  average <- coefTable(model.avg(table), full = TRUE, adjust.se = FALSE)
  list(
    aicc = table$AICc, weight = as.numeric(table$weight), inclusion = as.list(sw(table)),
    params = as.list(average[, 1]), bse = as.list(average[, 2])
  )
})
write_json(answers, "tests/reference/search.json", digits = 8, auto_unbox = TRUE)
