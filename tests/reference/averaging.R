# Writes averaging.json. Run from the project's root: Rscript tests/reference/averaging.R
suppressMessages({library(MuMIn); library(BMS); library(lme4); library(jsonlite)})
options(na.action = "na.fail")
load <- function(name) read.csv(file.path("tests/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
tight <- glm.control(epsilon = 1e-14, maxit = 100)

coefficients <- function(averaged, full) {
  table <- coefTable(averaged, full = full, adjust.se = FALSE)
  ends <- confint(averaged, full = full)[rownames(table), ]
  list(names = rownames(table), params = table[, 1], bse = table[, 2],
       lower = ends[, 1], upper = ends[, 2])
}
describe <- function(averaged, new = NULL) {
  answer <- list(full = coefficients(averaged, TRUE), conditional = coefficients(averaged, FALSE))
  if (is.null(new)) return(answer)
  predicted <- predict(averaged, new, se.fit = TRUE, type = "response")
  c(answer, list(mean = predicted$fit, se = predicted$se.fit))
}
all_subsets <- function(fit, new = NULL, ...) {
  describe(model.avg(get.models(dredge(fit, ...), subset = TRUE)), new)
}

cement <- load("cement")
mtcars <- load("mtcars")
mtcars$cyl <- factor(mtcars$cyl)
pima <- load("pima")
quine <- load("quine")
beetle <- load("beetle")
sleep <- load("sleepstudy")
answers <- list(
  cement = all_subsets(lm(y ~ X1 + X2 + X3 + X4, cement), cement[1:4, ]),
  mtcars = all_subsets(lm(mpg ~ cyl * wt + hp, mtcars), mtcars[1:5, ]),
  pima = all_subsets(glm(type ~ npreg + bp + skin + age, binomial, pima, control = tight), pima[1:4, ])
)

links <- lapply(c("logit", "probit", "cloglog"), function(link) {
  glm(cbind(n.killed, n.tested - n.killed) ~ dose, binomial(link), beetle, control = tight)
})
predicted <- predict(model.avg(links, rank = AIC), data.frame(dose = c(40, 60)), se.fit = TRUE, type = "response")
answers$beetle <- list(mean = predicted$fit, se = predicted$se.fit)

counts <- lapply(c("1", "Eth", "Eth + Age", "Eth + Age + Sex + Lrn"), function(terms) {
  glm(as.formula(paste("Days ~", terms)), poisson, quine, control = tight)
})
c_hat <- sum(residuals(counts[[4]], "pearson")^2) / df.residual(counts[[4]])
averaged <- model.avg(counts, rank = QAIC, rank.args = list(chat = c_hat), dispersion = c_hat)
averaged$msTable$Dispersion <- NULL  # MuMIn 1.48 would read this last column as the weights
answers$quine <- describe(averaged)

mixed <- list(lmer(Reaction ~ Days + (1 | Subject), sleep, REML = FALSE),
              lmer(Reaction ~ Days + I(Days^2) + (1 | Subject), sleep, REML = FALSE))
answers$sleepstudy <- describe(model.avg(mixed))

crime <- load("uscrime")
crime[names(crime) != "So"] <- log(crime[names(crime) != "So"])
bayes <- function(terms, g, rows = NULL) {
  kept <- if (is.null(rows)) 1 else 2^length(terms)
  fit <- bms(crime[c("y", terms)], g = g, mprior = "uniform", mcmc = "enumerate", nmodel = kept, user.int = FALSE)
  table <- coef(fit, order.by.pip = FALSE, include.constant = TRUE)
  given <- coef(fit, order.by.pip = FALSE, condi.coef = TRUE)
  answer <- list(names = terms, params = table[terms, 2], bse = table[terms, 3],
                 intercept = table[length(terms) + 1, 2], conditional = given[terms, 2])
  if (is.null(rows)) return(answer)
  c(answer, list(mean = predict(fit, crime[rows, terms], exact = TRUE)))
}
six <- c("M", "Ed", "Po1", "Po2", "Ineq", "Time")
answers$bms_six <- bayes(six, "UIP", 1:4)
answers$bms_hyper <- bayes(six, "hyper=3", 1:4)
answers$bms_all <- bayes(setdiff(names(crime), "y"), "UIP")

write_json(answers, "tests/reference/averaging.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
