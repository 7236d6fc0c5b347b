# Writes discrete.json. Run from the project's root: Rscript tests/reference/discrete.R
suppressMessages({
  library(MASS); library(pscl); library(nnet); library(betareg); library(survival)
  library(MuMIn); library(jsonlite)
})
load <- function(name) read.csv(file.path("tests/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
facts <- function(fit) list(llf = c(logLik(fit)), k = attr(logLik(fit), "df"), aicc = c(AICc(fit)))

quine <- load("quine")
pima <- transform(
  load("pima"),
  case = as.integer(type == "Yes"),
  grade = factor(findInterval(bmi, c(25, 30, 35)), ordered = TRUE),
  share = glu / 200,
  entry = ifelse(bp > 70, age - 10.5, 0),
  parous = npreg > 2,
  set = (seq_along(age) - 1) %/% 6
)
inflated <- function(formula, ...) zeroinfl(formula, pima, reltol = 1e-14, ...)
hurdled <- function(...) hurdle(npreg ~ age + ped, pima, zero.dist = "poisson", reltol = 1e-14, ...)
ordinal <- function(formula, method) polr(formula, pima, method = method, control = list(reltol = 1e-14))
# A hurdle model is a truncated model and a binary one, side by side.
truncated <- function(dist) {
  whole <- logLik(hurdled(dist = dist))
  llf <- c(whole - logLik(glm(npreg > 0 ~ age + ped, binomial("cloglog"), pima)))
  k <- attr(whole, "df") - 3
  list(llf = llf, k = k, aicc = 2 * k - 2 * llf + 2 * k * (k + 1) / (sum(pima$npreg > 0) - k - 1))
}

fits <- list(
  negative_binomial = glm.nb(Days ~ Eth + Age, quine),
  negative_binomial_no_intercept = glm.nb(npreg ~ 0 + ped + I(age / 30), pima),
  geometric = glm(Days ~ Eth + Age, negative.binomial(1), quine),
  inflated_poisson = inflated(npreg ~ age + ped | ped),
  inflated_probit = inflated(npreg ~ ped + offset(log(age)) | 1, link = "probit"),
  inflated_negative_binomial = inflated(npreg ~ age + ped | 1, dist = "negbin"),
  hurdle_poisson = hurdled(),
  hurdle_negative_binomial = hurdled(dist = "negbin"),
  multinomial = multinom(grade ~ ped + parous, pima, reltol = 1e-14, trace = FALSE),
  ordered_logit = ordinal(grade ~ ped + parous, "logistic"),
  ordered_probit = ordinal(grade ~ ped + offset(case), "probit"),
  ordered_cloglog = ordinal(grade ~ ped + parous, "cloglog"),
  beta = betareg(share ~ ped + case, pima),
  beta_precision = betareg(share ~ ped + case | ped, pima, link = "probit"),
  beta_root_precision = betareg(share ~ ped + case | ped, pima, link.phi = "sqrt"),
  conditional_logit = clogit(case ~ bmi + ped + strata(set), pima),
  cox_breslow = coxph(Surv(age, case) ~ bmi + ped, pima, ties = "breslow"),
  cox_efron = coxph(Surv(age, case) ~ bmi + ped, pima, ties = "efron"),
  cox_strata_entry = coxph(Surv(entry, age, case) ~ bmi + offset(ped) + strata(parous), pima)
)
answers <- c(
  lapply(fits, facts),
  list(truncated_poisson = truncated("poisson"), truncated_negative_binomial = truncated("negbin"))
)
pearson <- c("negative_binomial", "inflated_poisson", "inflated_negative_binomial",
             "hurdle_poisson", "hurdle_negative_binomial")
for (name in pearson) answers[[name]]$pearson <- sum(residuals(fits[[name]], "pearson")^2)
write_json(answers, "tests/reference/discrete.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
