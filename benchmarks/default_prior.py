"""The default prior beside BIC: mean log Bayes factors of one slope, in every family.

Each row is one setting of a family's mean, dispersion, group variance or autocorrelation. The slope
is noise, or is set so that its t is near 3.5. Name families to run a few.
"""

from benchmarks.harness import show  # isort: skip

import contextlib
import io
import sys
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import signal, special, stats
from statsmodels.discrete import conditional_models, count_model, truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tsa.arima.model import ARIMA

import statsmodels_ic as ic
from statsmodels_ic.registry import adapter_for

ROWS, SAMPLES, TARGET = 200, 8, 3.5
GROUPS = np.arange(ROWS) // 5
families, links = sm.families, sm.families.links


def counts(rng, effect, mean, alpha=0.0, power=2, zeros=0.0, least=0):
    """Negative binomial counts of at least `least`, some replaced by zeros; by inversion."""
    means = mean * np.exp(effect)
    size = means ** (2 - power) / max(alpha, 1e-7)
    law = stats.nbinom(size, size / (size + means))
    low = law.cdf(least - 1)
    return law.ppf(low + (1 - low) * rng.random(ROWS)) * (rng.random(ROWS) >= zeros)


def gamma(rng, effect, shape):
    return np.exp(effect) * rng.gamma(shape, 1 / shape, ROWS)


def wald(rng, effect, shape):
    return np.exp(effect) * rng.wald(1, shape, ROWS)


def tweedie(rng, effect, mean):
    return np.exp(effect) * rng.gamma(rng.poisson(mean, ROWS) + 1e-300)


def binary(rng, effect, share):
    return 1.0 * (rng.logistic(size=ROWS) < special.logit(share) + effect)


def ordinal(rng, effect, levels):
    return np.digitize(effect + rng.logistic(size=ROWS), np.linspace(-1.5, 1.5, levels - 1))


def shares(rng, effect, mean, precision):
    means = special.expit(special.logit(mean) + effect)
    return stats.beta.ppf(rng.random(ROWS), means * precision, (1 - means) * precision).clip(1e-12)


def student(rng, effect, df):
    return effect + rng.standard_t(df, ROWS)


def times(rng, effect, events):
    return np.column_stack(
        [rng.exponential(size=ROWS) * np.exp(-effect), rng.random(ROWS) < events]
    )


def grouped(rng, effect, sd):
    return effect + sd * rng.normal(size=ROWS)[GROUPS] + rng.normal(size=ROWS)


def grouped_counts(rng, effect, sd, mean):
    return counts(rng, effect + sd * rng.normal(size=ROWS)[GROUPS], mean)


def grouped_binary(rng, effect, sd):
    return binary(rng, effect + sd * rng.normal(size=ROWS)[GROUPS], 0.4)


def serial(rng, effect, ar, ma=0.0):
    return effect + signal.lfilter([1, ma], [1, -ar], rng.normal(size=ROWS + 200))[200:]


def plain(model, **options):
    return lambda y, x: model(y, x, **options).fit(maxiter=500, disp=0)


def counted(model, before=(), after=(), **options):
    def fit(y, x):
        start = np.r_[before, np.log(y.mean()), 0.0, after]
        return model(y, x, **options).fit(start, maxiter=500, disp=0, skip_hessian=True)

    return fit


def glmm(family):
    def fit(y, x):
        data = pd.DataFrame({"y": y, "x": x[:, 1], "g": GROUPS})
        return ic.GLMM.from_formula("y ~ x + (1 | g)", data, family=family).fit()

    return fit


def grid(**values):
    return [dict(zip(values, row, strict=True)) for row in product(*values.values())]


def arima(order):
    return lambda y, x: ARIMA(y, x, order, trend="n").fit(cov_type="none")


def without_intercept(fit):
    return lambda y, x: fit(y, x[:, 1:])


DISPERSED = grid(mean=(0.5, 100, 10_000), alpha=(0.02, 2))
POSITIVE = grid(mean=(0.5, 100, 10_000), alpha=(0.02, 1), least=(1,))
INFLATED = grid(mean=(1, 1000), alpha=(0.1, 1), zeros=(0.2, 0.7))
PREDICTORS = {
    "independent": lambda rng: rng.normal(size=ROWS),
    "between groups": lambda rng: rng.normal(size=ROWS)[GROUPS],
    "random walk": lambda rng: np.cumsum(rng.normal(size=ROWS)) / 5,
}
GROUPED, SERIAL = ("independent", "between groups"), ("independent", "random walk")
FAMILIES = {
    "ols": (student, plain(sm.OLS), grid(df=(1000,))),
    "logit": (binary, plain(sm.Logit), grid(share=(0.05, 0.5))),
    "probit": (binary, plain(sm.Probit), grid(share=(0.05, 0.5))),
    "poisson": (counts, plain(sm.GLM, family=families.Poisson()), grid(mean=(0.1, 5, 10_000))),
    "gamma": (gamma, plain(sm.GLM, family=families.Gamma(links.Log())), grid(shape=(0.3, 1000))),
    "inverse_gaussian": (
        wald,
        plain(sm.GLM, family=families.InverseGaussian(links.Log())),
        grid(shape=(1, 1000)),
    ),
    "tweedie": (
        tweedie,
        plain(sm.GLM, family=families.Tweedie(var_power=1.5)),
        grid(mean=(0.5, 20)),
    ),
    "negative_binomial": (counts, counted(sm.NegativeBinomial, after=[0.5]), DISPERSED),
    "nb1": (
        partial(counts, power=1),
        counted(sm.NegativeBinomialP, after=[1], p=1),
        grid(mean=(2, 1000), alpha=(0.1, 5)) + grid(mean=(1000,), alpha=(1000,)),
    ),
    "fixed_alpha": (
        partial(counts, alpha=1),
        plain(sm.GLM, family=families.NegativeBinomial(alpha=1)),
        grid(mean=(0.5, 100, 10_000)),
    ),
    "generalised_poisson": (
        partial(counts, power=1),
        counted(sm.GeneralizedPoisson, after=[0.5]),
        grid(mean=(2, 1000), alpha=(0.1, 5)) + grid(mean=(1000,), alpha=(300,)),
    ),
    "inflated_poisson": (
        counts,
        counted(count_model.ZeroInflatedPoisson, before=[0]),
        grid(mean=(1, 10_000), zeros=(0.2, 0.7)),
    ),
    "inflated_nb": (
        counts,
        counted(count_model.ZeroInflatedNegativeBinomialP, [0], [0.5]),
        INFLATED,
    ),
    "truncated_poisson": (
        counts,
        counted(truncated_model.TruncatedLFPoisson),
        grid(mean=(0.1, 1, 10_000), least=(1,)),
    ),
    "truncated_nb": (
        counts,
        counted(truncated_model.TruncatedLFNegativeBinomialP, after=[0.5]),
        POSITIVE,
    ),
    "hurdle": (
        partial(counts, least=1),
        plain(truncated_model.HurdleCountModel, dist="negbin"),
        grid(mean=(0.3, 1000), alpha=(0.5,), zeros=(0.2, 0.7)),
    ),
    "multinomial": (ordinal, plain(sm.MNLogit), grid(levels=(3, 4))),
    "ordered": (
        ordinal,
        without_intercept(plain(OrderedModel, distr="logit")),
        grid(levels=(3, 7)),
    ),
    "beta": (shares, plain(BetaModel), grid(mean=(0.05, 0.5), precision=(5, 10_000))),
    "student": (student, plain(TLinearModel), grid(df=(1.5, 4, 10))),
    "cox": (
        times,
        without_intercept(lambda y, x: sm.PHReg(y[:, 0], x, y[:, 1]).fit()),
        grid(events=(0.2, 1)),
    ),
    "conditional_logit": (
        grouped_binary,
        without_intercept(plain(conditional_models.ConditionalLogit, groups=GROUPS)),
        grid(sd=(0.1, 2)),
    ),
    "mixed": (
        grouped,
        lambda y, x: sm.MixedLM(y, x, GROUPS).fit(reml=False),
        grid(sd=(0.1, 2, 30), x=GROUPED),
    ),
    "mixed_poisson": (
        grouped_counts,
        glmm("poisson"),
        grid(sd=(0.2, 1.5), mean=(1, 1000), x=GROUPED),
    ),
    "mixed_logit": (grouped_binary, glmm("binomial"), grid(sd=(0.3, 3), x=GROUPED)),
    "ar": (serial, arima((1, 0, 0)), grid(ar=(-0.8, 0.3, 0.95), x=SERIAL)),
    "arma": (serial, arima((1, 0, 1)), grid(ar=(0.8,), ma=(-0.3, 0.8), x=SERIAL)),
    "glsar": (
        serial,
        lambda y, x: sm.GLSAR(y, x, 1).iterative_fit(5),
        grid(ar=(0.3, 0.95), x=SERIAL),
    ),
}


def log_bayes_factors(simulate, fit, setting, slope, seed):
    """Under the default prior and by BIC, and the likelihood ratio's t."""
    rng, setting = np.random.default_rng(seed), dict(setting)
    x = PREDICTORS[setting.pop("x", "independent")](rng)
    y = simulate(rng, slope * (x - x.mean()), **setting)
    with contextlib.redirect_stdout(io.StringIO()):
        full = fit(y, np.column_stack([np.ones(ROWS), x]))
        adapter = adapter_for(full)
        fits = full, adapter.refit(columns=range(len(adapter.design().names) - 1))
    large, small = map(ic.criteria, fits)
    t = np.sqrt(2 * max(large.llf - small.llf, 0))
    return fits[0].log_evidence - fits[1].log_evidence, (small.bic - large.bic) / 2, t


def means(simulate, fit, setting):
    """For noise, and for a slope that is scaled until its mean t is near the target."""

    def mean(slope, samples=SAMPLES):
        return np.mean(
            [log_bayes_factors(simulate, fit, setting, slope, s) for s in range(samples)], 0
        )

    slope, row = 0.3, {}
    for samples in (1, 1, 1, SAMPLES, SAMPLES, SAMPLES):
        found = mean(slope, samples)
        if samples > 1 and abs(found[2] - TARGET) < 0.4:
            break
        slope *= np.clip(TARGET / max(found[2], 0.1), 0.03, 3)
    for name, (default, bic, _) in {"noise": mean(0.0), "slope": found}.items():
        row |= {name: default, f"{name}, BIC": bic, f"{name}, gap": default - bic}
    return {**row, "t": found[2]}


def main():
    gaps = []
    for name in sys.argv[1:] or FAMILIES:
        simulate, fit, settings = FAMILIES[name]
        rows = []
        for setting in settings:
            try:
                rows.append({"family": name, **setting, **means(simulate, fit, setting)})
            except ic.ICError as error:
                print(name, setting, error)
        show(rows)
        own = [row[f"{kind}, gap"] for row in rows for kind in ("noise", "slope")]
        gaps.append(
            {"family": name, "least": min(own, default=np.nan), "most": max(own, default=np.nan)}
        )
    print("\nThe default's mean log Bayes factor less BIC's")
    show(gaps)


if __name__ == "__main__":
    main()
