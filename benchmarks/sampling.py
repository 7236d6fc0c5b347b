"""Sampled evidence on the Pima logit against R's bridgesampling, at a spread of 0.0015."""

from benchmarks.harness import run_r, seconds, show  # isort: skip

import numpy as np
import statsmodels.formula.api as smf

import statsmodels_ic as ic
from tests.datasets import pima

R = """
suppressMessages({library(MCMCpack); library(bridgesampling)})
X <- model.matrix(type ~ ., data); y <- data$type
posterior <- function(b, data) {
    eta <- X %*% b
    sum(y * eta - log1p(exp(eta))) + sum(dnorm(b, 0, 10, log = TRUE))
}
once <- function(seed) {
    draws <- as.matrix(MCMClogit(type ~ ., data, mcmc = 20000, B0 = 0.01, seed = seed))
    bound <- setNames(rep(Inf, ncol(X)), colnames(draws))
    bridge_sampler(draws, log_posterior = posterior, data = NULL, lb = -bound, ub = bound,
                   silent = TRUE)$logml
}
time <- seconds(values <- sapply(1:20, once), 1) / 20
cat(time, mean(values), sd(values), "\\n")
"""

if __name__ == "__main__":
    data = pima()[["npreg", "glu", "bmi", "ped"]]
    data = ((data - data.mean()) / data.std()).assign(type=pima()["type"])
    fit = smf.logit("type ~ npreg + glu + bmi + ped", data).fit(disp=0)
    prior, values = ic.priors.Normal(0, sd=10), []

    def run():
        values.extend(fit.evidence(prior, "importance", seed).log_evidence for seed in range(100))

    ours = seconds(run, repeats=1) / 100, np.mean(values), np.std(values, ddof=1)
    theirs = run_r(R, data=data)
    rows = {"statsmodels_ic": ours, "bridgesampling": theirs}
    show([{"": k, "seconds": t, "mean": f"{m:.4f}", "spread": s} for k, (t, m, s) in rows.items()])
    print(f"bridgesampling / statsmodels_ic: {theirs[0] / ours[0]:.0f}")
