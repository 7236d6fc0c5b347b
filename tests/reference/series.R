# Writes series.json. Run from this folder: Rscript series.R
suppressMessages({library(forecast); library(vars); library(jsonlite)})
read <- function(name) read.csv(file.path("..", "data", paste0(name, ".csv")))
lh <- read("lh")$y
www <- read("wwwusage")$y
presidents <- read("presidents")$y
cement <- read("cement")
air <- read("airquality")
weather <- air[, c("Temp", "Wind")]
tight <- list(reltol = 1e-12, maxit = 1000)

arima <- function(y, order, ...) {
  fit <- Arima(y, order, method = "ML", optim.control = tight, kappa = 1e10, ...)
  list(llf = fit$loglik, k = sum(fit$mask) + 1, n = fit$nobs, aicc = fit$aicc)
}
plain <- function(fit, k = attr(logLik(fit), "df"), series = 1) {
  llf <- as.numeric(logLik(fit))
  n <- attr(logLik(fit), "nobs")
  m <- (k - series * (series + 1) / 2) / series
  list(llf = llf, k = k, n = n, aicc = -2 * llf + 2 * k * n / (n - m - series - 1))
}
# ets() leaves the Gaussian constants out of its log-likelihood.
smoothing <- function(y, model, ...) {
  fit <- ets(y, model, ...)
  n <- length(y)
  constant <- n / 2 * (log(n) - log(2 * pi) - 1)
  list(llf = fit$loglik + constant, k = length(fit$par) + 1, n = n, aicc = fit$aicc - 2 * constant)
}
quarter <- function(y) ts(y, frequency = 4)
lags <- embed(lh, 4)
# vars leaves the three entries of the error covariance out of its count.
var_fit <- function(fit) plain(fit, attr(logLik(fit), "df") + 3, 2)
# logLik() of a vec2var has no count: 4 short-run terms, 2 constants, 3 long-run, 3 covariances.
vecm <- plain(vec2var(ca.jo(weather, K = 2, spec = "transitory"), r = 1), 12, 2)

answers <- list(
  lh_ar3 = arima(lh, c(3, 0, 0)),
  lh_arma = arima(lh, c(1, 0, 1)),
  lh_subset = arima(lh, c(3, 0, 0), fixed = c(NA, 0, NA, NA), transform.pars = FALSE),
  www_310 = arima(www, c(3, 1, 0)),
  www_111 = arima(www, c(1, 1, 1)),
  www_drift = arima(www, c(1, 1, 0), include.drift = TRUE),
  presidents_ar1 = arima(presidents, c(1, 0, 0)),
  presidents_seasonal = arima(quarter(presidents), c(1, 0, 0), seasonal = c(1, 0, 0)),
  presidents_differenced = arima(quarter(presidents), c(1, 0, 0), seasonal = c(0, 1, 1)),
  cement = arima(cement$y, c(0, 0, 0), xreg = as.matrix(cement[, c("X1", "X2")])),
  ozone = arima(air$Ozone, c(1, 0, 0), xreg = as.matrix(weather)),
  lh_autoreg = plain(lm(lags[, 1] ~ lags[, -1])),
  var = var_fit(VAR(weather, 2)),
  var_trend = var_fit(VAR(weather, 1, type = "both")),
  vecm = vecm,
  ets_level = smoothing(air$Temp, "ANN"),
  ets_relative = smoothing(air$Temp, "MNN"),
  ets_bound = smoothing(www, "ANN"),
  ets_damped = smoothing(www, "AAN", damped = TRUE),
  ets_seasonal = smoothing(ts(air$Temp, frequency = 7), "ANA")
)
write_json(answers, "series.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
