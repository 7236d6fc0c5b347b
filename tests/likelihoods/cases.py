"""Models of every family, each with its log density by row written again with scipy.stats."""

import numpy as np
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.discrete import truncated_model as truncated
from statsmodels.genmod import families
from statsmodels.genmod.families import links
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from statsmodels_ic.adapters.beta import read_beta
from statsmodels_ic.adapters.categories import read_multinomial, read_ordered
from statsmodels_ic.adapters.counts import read_counts, read_truncated
from statsmodels_ic.adapters.excess_zeros import read_hurdle, read_inflated
from statsmodels_ic.data.glm_data import GLMData
from statsmodels_ic.likelihoods.gaussian import LinearLikelihood
from statsmodels_ic.likelihoods.student import StudentLikelihood

N = 90
rng = np.random.default_rng(3)
X = np.column_stack([np.ones(N), rng.normal(2, 1, N), rng.normal(0, 3, N)])
ETA = X @ [-0.6, 0.5, 0.05]
OFFSET, WEIGHTS = rng.normal(0, 0.2, N), rng.integers(1, 4, N).astype(float)
BINARY = rng.binomial(1, special.expit(ETA)).astype(float)
SUCCESSES = rng.binomial(5, special.expit(ETA))
COUNTS = rng.negative_binomial(2, 2 / (2 + np.exp(1 + ETA))).astype(float)
INFLATED = COUNTS * (rng.random(N) < 0.65)
POSITIVE = rng.gamma(3, np.exp(ETA) / 3)
GRADES = np.digitize(ETA + rng.logistic(size=N), [-0.8, 0.3, 1.4])
SHARES = rng.beta(6 * special.expit(ETA), 6 * special.expit(-ETA))
HEAVY = 50 * (ETA + rng.standard_t(3, N))


def glm(response, family, known_scale=1.0, **options):
    model = sm.GLM(response, X, family=family, **options)
    return GLMData(model, family).likelihood(None, None, known_scale)


def mean(params, offset=0.0):
    return np.exp(X @ params[:3] + offset)


def nbinom(mu, alpha, power=2):
    size = mu ** (2 - power) / alpha
    return stats.nbinom(size, size / (size + mu))


def inflated(zero, counts):
    return np.log(zero * (INFLATED == 0) + (1 - zero) * counts.pmf(INFLATED))


def hurdle(zero, counts):
    return np.log(np.where(INFLATED, (1 - zero) * counts.pmf(INFLATED) / counts.sf(0), zero))


def ordered(params, latent):
    cuts = np.concatenate([[-np.inf], np.cumsum([params[2], *np.exp(params[3:])]), [np.inf]])
    eta = X[:, 1:] @ params[:2] + OFFSET
    return np.log(latent.cdf(cuts[GRADES + 1] - eta) - latent.cdf(cuts[GRADES] - eta))


def multinomial(params):
    scores = np.column_stack([np.zeros(N), X @ params.reshape(3, 3).T])
    return special.log_softmax(scores, axis=1)[np.arange(N), GRADES]


def beta(params):
    share, precision = special.expit(X @ params[:3]), np.exp(X[:, :2] @ params[3:])
    return stats.beta(share * precision, (1 - share) * precision).logpdf(SHARES)


def tweedie(params, power=1.5):
    mu, scale, jumps = mean(params), params[3], np.arange(1, 200)[:, None]
    rate = mu ** (2 - power) / (scale * (2 - power))
    size = stats.gamma(
        jumps * (2 - power) / (power - 1), scale=scale * (power - 1) * mu ** (power - 1)
    )
    return np.where(
        INFLATED,
        np.log(np.sum(stats.poisson(rate).pmf(jumps) * size.pdf(INFLATED + 1e-300), 0)),
        -rate,
    )


# The parameters are those of `Likelihood.params`: the mean's coefficients come first.
CASES = {
    "logit": (
        lambda: glm(BINARY, families.Binomial(), offset=OFFSET, freq_weights=WEIGHTS),
        lambda p: WEIGHTS * stats.bernoulli(special.expit(X @ p + OFFSET)).logpmf(BINARY),
    ),
    "grouped probit": (
        lambda: glm(np.column_stack([SUCCESSES, 5 - SUCCESSES]), families.Binomial(links.Probit())),
        lambda p: stats.binom(5, special.ndtr(X @ p)).logpmf(SUCCESSES),
    ),
    "poisson": (
        lambda: glm(COUNTS, families.Poisson(), offset=OFFSET),
        lambda p: stats.poisson(mean(p, OFFSET)).logpmf(COUNTS),
    ),
    "root poisson": (
        lambda: glm(COUNTS, families.Poisson(links.Sqrt())),
        lambda p: stats.poisson((X @ p) ** 2).logpmf(COUNTS),
    ),
    "known alpha": (
        lambda: glm(COUNTS, families.NegativeBinomial(alpha=0.4)),
        lambda p: nbinom(mean(p), 0.4).logpmf(COUNTS),
    ),
    "gamma": (
        lambda: glm(POSITIVE, families.Gamma(links.Log()), None, var_weights=WEIGHTS),
        lambda p: stats.gamma(WEIGHTS / p[3], scale=mean(p) * p[3] / WEIGHTS).logpdf(POSITIVE),
    ),
    "known scale": (
        lambda: glm(POSITIVE, families.Gaussian(links.Log()), 2.0),
        lambda p: stats.norm(mean(p), np.sqrt(2)).logpdf(POSITIVE),
    ),
    "inverse gaussian": (
        lambda: glm(POSITIVE, families.InverseGaussian(links.Log()), None),
        lambda p: stats.invgauss(mean(p) * p[3], scale=1 / p[3]).logpdf(POSITIVE),
    ),
    "tweedie": (lambda: glm(INFLATED, families.Tweedie(var_power=1.5), None), tweedie),
    "nb2": (
        lambda: read_counts(sm.NegativeBinomial(COUNTS, X, offset=OFFSET)),
        lambda p: nbinom(mean(p, OFFSET), p[3]).logpmf(COUNTS),
    ),
    "nb1": (
        lambda: read_counts(sm.NegativeBinomialP(COUNTS, X, p=1)),
        lambda p: nbinom(mean(p), p[3], 1).logpmf(COUNTS),
    ),
    "generalised poisson": (
        lambda: read_counts(sm.GeneralizedPoisson(COUNTS, X, p=2)),
        sm.GeneralizedPoisson(COUNTS, X, p=2).loglikeobs,
    ),
    "truncated": (
        lambda: read_truncated(truncated.TruncatedLFPoisson(COUNTS + 2, X, truncation=1)),
        lambda p: stats.poisson.logpmf(COUNTS + 2, mean(p)) - stats.poisson.logsf(1, mean(p)),
    ),
    "inflated": (
        lambda: read_inflated(sm.ZeroInflatedNegativeBinomialP(INFLATED, X, X[:, :2])),
        lambda p: inflated(special.expit(X[:, :2] @ p[4:]), nbinom(mean(p), p[3])),
    ),
    "hurdle": (
        lambda: read_hurdle(truncated.HurdleCountModel(INFLATED, X, dist="negbin")),
        lambda p: hurdle(np.exp(-mean(p[4:])), nbinom(mean(p), p[3])),
    ),
    "ordered logit": (
        lambda: read_ordered(OrderedModel(GRADES, X[:, 1:], OFFSET, "logit")),
        lambda p: ordered(p, stats.logistic),
    ),
    "ordered gumbel": (
        lambda: read_ordered(OrderedModel(GRADES, X[:, 1:], OFFSET, stats.gumbel_l)),
        lambda p: ordered(p, stats.gumbel_l),
    ),
    "multinomial": (lambda: read_multinomial(sm.MNLogit(GRADES, X)), multinomial),
    "beta": (lambda: read_beta(BetaModel(SHARES, X, X[:, :2])), beta),
    "student": (
        lambda: StudentLikelihood(LinearLikelihood(HEAVY, X, "abc"), None),
        lambda p: stats.t.logpdf(HEAVY, p[3], X @ p[:3], p[4]),
    ),
}
