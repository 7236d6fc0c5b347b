# Writes glmm.json. Run from this folder: Rscript glmm.R
library(glmmTMB)
library(MuMIn)
options(na.action = "na.fail")

read <- function(name) read.csv(paste0("../data/", name, ".csv"), stringsAsFactors = TRUE)
cbpp <- read("cbpp")
sleep <- read("sleepstudy")
bacteria <- read("bacteria")
ticks <- transform(read("grouseticks"), location = factor(location), brood = factor(brood))
ticks$year <- factor(ticks$year)
ticks$height <- (ticks$altitude - 450) / 100

fits <- list(
  cbpp = glmmTMB(cbind(incidence, size - incidence) ~ factor(period) + (1 | herd), cbpp, binomial),
  exposure = glmmTMB(incidence ~ period + offset(log(size)) + (1 | herd), cbpp, poisson),
  poisson = glmmTMB(ticks ~ year + height + (1 | brood), ticks, poisson),
  negative_binomial = glmmTMB(ticks ~ year + height + (1 | brood), ticks, nbinom2),
  nested = glmmTMB(ticks ~ year + height + (1 | location / brood) + (1 | chick), ticks, poisson),
  slope = glmmTMB(Reaction ~ Days + (Days | Subject), sleep),
  uncorrelated = glmmTMB(Reaction ~ Days + (Days || Subject), sleep),
  gamma = glmmTMB(Reaction ~ Days + (Days | Subject), sleep, Gamma("log")),
  crossed = glmmTMB(diameter ~ 1 + (1 | plate) + (1 | sample), read("penicillin")),
  probit = glmmTMB(y ~ trt + week + (1 | ID), bacteria, binomial("probit")),
  cloglog = glmmTMB(y ~ trt + week + (1 | ID), bacteria, binomial("cloglog"))
)
describe <- function(fit) list(
  llf = as.numeric(logLik(fit)), k = attr(logLik(fit), "df"), aicc = AICc(fit),
  params = I(unname(fixef(fit)$cond)), bse = I(unname(sqrt(diag(vcov(fit)$cond)))),
  sd = I(sort(unname(unlist(lapply(VarCorr(fit)$cond, attr, "stddev"))))), sigma = sigma(fit),
  known = head(predict(fit, type = "response")),
  typical = head(predict(fit, type = "response", re.form = NA))
)

table <- dredge(glmmTMB(ticks ~ year * height + (1 | brood), ticks, nbinom2))
average <- coefTable(model.avg(table), full = TRUE, adjust.se = FALSE)
rownames(average) <- sub("^cond\\((.*)\\)$", "\\1", rownames(average))
quadrature <- lme4::glmer(y ~ trt + week + (1 | ID), bacteria, binomial, nAGQ = 25)
linear <- lme4::lmer(Reaction ~ Days + (Days | Subject), sleep, REML = FALSE)
jsonlite::write_json(
  list(
    fits = lapply(fits, describe),
    search = list(
      weights = as.numeric(Weights(table)), params = as.list(average[, 1]), bse = as.list(average[, 2])
    ),
    quadrature = list(llf = as.numeric(logLik(quadrature)), params = unname(lme4::fixef(quadrature))),
    r2 = list(slope = c(r.squaredGLMM(linear)), logit = c(r.squaredGLMM(quadrature)["theoretical", ]))
  ),
  "glmm.json", auto_unbox = TRUE, digits = 8, pretty = TRUE
)
