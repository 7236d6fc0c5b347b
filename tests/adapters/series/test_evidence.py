"""Time-series evidence against integrals of dense Gaussian densities, with the priors restated."""

from itertools import product

import numpy as np
import pytest
from scipy import linalg, special, stats
from scipy.signal import lfilter
from statsmodels.datasets import sunspots
from statsmodels.tsa import api as tsa
from statsmodels.tsa.arima_process import arma_acovf

import statsmodels_ic as ic

from ...datasets import load

pytestmark = pytest.mark.filterwarnings("ignore")
N = 100
TIME = np.arange(1.0, N + 1)
LAG = TIME[:, None] - TIME
LOG_G = np.arange(-4.0, 30.0, 0.5)
SCALE_HEIGHT = 0.5 * np.log(0.5 / (2 * np.pi))


def noise(ar=(1,), ma=(1,), seed=0):
    return 10 + lfilter(ma, ar, np.random.default_rng(seed).normal(size=N + 50))[50:]


def log_g_mass(n):
    return stats.invgamma.logpdf(np.exp(LOG_G), 0.5, scale=n / 2) + LOG_G + np.log(0.5)


def given_covariance(y, slopes, cov, intercept=True, own=True):
    """The log evidence of a regression whose errors have covariance ``scale * cov``.

    J is taken under that covariance if it is the model's `own`, else under independence.
    """
    n, count = slopes.shape
    if intercept:
        y, slopes = y - y.mean(), slopes - slopes.mean(axis=0)
    root = linalg.cholesky(cov, lower=True)
    design = np.c_[np.ones((n, int(intercept))), slopes]
    white = linalg.solve_triangular(root, np.c_[y, design], lower=True)
    gram = white.T @ white
    precision = np.zeros((len(LOG_G), *gram[1:, 1:].shape))
    information = slopes.T @ slopes
    if own:
        information = np.linalg.inv(np.linalg.inv(gram[1:, 1:])[intercept:, intercept:])
    precision[:, intercept:, intercept:] = information / np.exp(LOG_G)[:, None, None]
    posterior = gram[1:, 1:] + precision
    rss = gram[0, 0] - np.linalg.inv(posterior) @ gram[0, 1:] @ gram[0, 1:]
    df = n - intercept
    values = special.gammaln(df / 2) - df / 2 * np.log(np.pi * rss) - np.log(root.diagonal()).sum()
    values += (np.linalg.slogdet(information)[1] - count * LOG_G) / 2
    values -= np.linalg.slogdet(posterior)[1] / 2
    heights = SCALE_HEIGHT - intercept * 0.5 * np.log(2 * np.pi * y.var())
    return special.logsumexp(values + log_g_mass(n)) + heights


def over_unit_cube(log_value, *nodes):
    """The log mean of a function under uniform priors, by a rule that crowds towards the ends."""
    angles = [(np.arange(count) + 0.5) / count * np.pi for count in nodes]
    terms = [
        log_value(*(1 - np.cos(point)) / 2) + np.log(np.sin(point) * np.pi / 2 / nodes).sum()
        for point in map(np.array, product(*angles))
    ]
    return special.logsumexp(terms)


def arma11(phi, theta, n=N):
    lag_one = (1 + phi * theta) * (phi + theta) / (1 - phi**2)
    variance = (1 + 2 * phi * theta + theta**2) / (1 - phi**2)
    return linalg.toeplitz(np.r_[variance, lag_one * phi ** np.arange(n - 1)])


X = np.random.default_rng(7).normal(size=(N, 2))
NONE = X[:, :0]


@pytest.mark.parametrize(
    ("y", "slopes"),
    [
        (noise(), NONE),
        (noise(seed=1) + X @ [0.3, 0], X),
        (noise((1, -0.6), (1, 0.4)) + X @ [300, 0.2], X),
        (noise((1, -1), (1, -0.5)), NONE),
        (noise((1, -1), (1, -0.5), seed=2), TIME[:, None]),
    ],
    ids=["white", "white with slopes", "strong slope", "unit root", "unit root with a trend"],
)
def test_arma(y, slopes):
    fit = tsa.ARIMA(y, slopes if slopes.size else None, (1, 0, 1)).smooth(
        np.r_[10, np.zeros(slopes.shape[1]), 0.5, 0.1, 1]
    )
    expected = over_unit_cube(
        lambda a, b: given_covariance(y, slopes, arma11(2 * a - 1, 2 * b - 1)), 36, 36
    )
    assert fit.log_evidence == pytest.approx(expected, abs=0.25)


def test_partial_autocorrelations_are_uniform_and_missing_rows_drop_out():
    y, seen = noise((1, -0.5, 0.3)) + X[:, 0], np.arange(N) % 7 != 3

    def log_value(a, b):
        first, second = 2 * a - 1, 2 * b - 1
        cov = linalg.toeplitz(arma_acovf([1, -first * (1 - second), -second], [1], N))
        return given_covariance(y[seen], X[seen], cov[seen][:, seen])

    fit = tsa.SARIMAX(np.where(seen, y, np.nan), X, (2, 0, 0), trend="c").fit(disp=0)
    assert fit.log_evidence == pytest.approx(over_unit_cube(log_value, 24, 24), abs=0.1)


def test_overdifferenced_seasonal_moving_average():
    y = noise((1, -1), (1, -0.4)) + X[:, 0]
    both = np.diff(np.c_[y, X][4:] - np.c_[y, X][:-4], axis=0)

    def log_value(a, b):
        ma = np.convolve([1, 2 * a - 1], [1, 0, 0, 0, 2 * b - 1])
        cov = linalg.toeplitz(np.pad(np.correlate(ma, ma, "full")[5:], (0, 89)))
        return given_covariance(both[:, 0], both[:, 1:], cov, intercept=False)

    fit = tsa.ARIMA(y, X, (0, 1, 1), (0, 1, 1, 4)).fit()
    assert fit.log_evidence == pytest.approx(over_unit_cube(log_value, 24, 24), abs=0.1)


def test_given_the_first_value_the_recursions_intercept_is_flat():
    y = noise((1, -1))

    def log_value(a):
        changes = y[1:] - (2 * a - 1) * y[:-1]
        return given_covariance(changes, NONE[1:], np.eye(N - 1)) + np.log(
            changes.std() / y[1:].std()
        )

    fit = tsa.ARIMA(y, order=(1, 0, 0), enforce_stationarity=False).fit()
    assert fit.log_evidence == pytest.approx(over_unit_cube(log_value, 80), abs=0.1)


def test_a_fixed_term_leaves_a_prior_that_fades_at_the_edge_of_stationarity():
    y = noise((1, -0.9, 0.4))

    def log_value(a):
        first = 2 * a - 1
        cov = linalg.toeplitz(arma_acovf([1, -1.4 * first, 0.4], [1], N))
        return given_covariance(y, NONE, cov) + np.log(4 / np.pi * np.sqrt(1 - first**2))

    model = tsa.ARIMA(y, order=(2, 0, 0))
    model.enforce_stationarity = False  # allows a partly fixed polynomial; the start is unchanged
    fit = model.fit_constrained({"ar.L2": -0.4})
    assert fit.log_evidence == pytest.approx(over_unit_cube(log_value, 60), abs=0.1)


def test_a_stated_prior_is_on_sarimaxs_own_parameters():
    y = noise((1, -0.5))
    model = tsa.SARIMAX(y, trend="c")
    fit = model.fit_constrained({"sigma2": 1.0}, disp=0)
    prior = {"intercept": stats.norm(4, 2), "ar.L1": stats.beta(2, 3)}

    def log_value(phi, share):
        mean = 8.5 + 3 * share
        intercept = mean * (1 - phi)
        log_prior = prior["intercept"].logpdf(intercept) + prior["ar.L1"].logpdf(phi)
        return model.loglike([intercept, phi, 1.0]) + log_prior + np.log(3 * (1 - phi))

    found = fit.evidence(ic.priors.Independent(prior)).log_evidence
    assert found == pytest.approx(over_unit_cube(log_value, 24, 30), abs=0.1)


def test_evidence_finds_the_main_mode_when_the_fit_did_not():
    model = tsa.ARIMA(sunspots.load_pandas().data["SUNACTIVITY"], order=(3, 0, 2))
    poor = model.fit(method_kwargs={"maxiter": 500})
    best = model.fit([50, 2.56, -2.48, 0.9, -1.5, 0.65, 235], method_kwargs={"maxiter": 500})
    assert best.llf > poor.llf + 15
    assert poor.log_evidence == pytest.approx(best.log_evidence, abs=0.1)
    assert poor.evidence().log_likelihood > best.llf - 2


def smoothing_covariance(alpha, beta=0.0, gamma=0.0):
    """Each error stays in the level, the trend and its season."""
    weights = np.eye(N) + (LAG > 0) * (alpha + beta * LAG + gamma * (LAG % 4 == 0))
    return weights @ weights.T


@pytest.mark.parametrize("y", [noise(), noise((1, -1), (1, 0.3))], ids=["at 0", "at 1"])
def test_smoothing_on_its_bounds(y):
    level = over_unit_cube(lambda a: given_covariance(y, NONE, smoothing_covariance(a)), 80)
    trend = over_unit_cube(
        lambda a, b: given_covariance(y, TIME[:, None], smoothing_covariance(a, a * b), own=False),
        40,
        20,
    )
    assert tsa.ETSModel(y).fit(disp=0).log_evidence == pytest.approx(level, abs=0.15)
    assert tsa.ETSModel(y, trend="add").fit(disp=0).log_evidence == pytest.approx(trend, abs=0.15)


@pytest.mark.parametrize("start", ["estimated", "heuristic"])
def test_seasonal_smoothing(start):
    dummies = TIME[:, None] % 4 == np.arange(3)
    y = noise((1, -1), (1, -0.6)) + dummies @ [2, -1, 3]
    expected = over_unit_cube(
        lambda a, c: given_covariance(
            y, 1.0 * dummies, smoothing_covariance(a, 0, (1 - a) * c), own=False
        ),
        20,
        20,
    )
    options = {"seasonal_periods": 4, "initialization_method": start}
    fit = tsa.ETSModel(y, seasonal="add", **options).fit(disp=0)
    assert fit.log_evidence == pytest.approx(expected, abs=0.1)
    # Far from zero, ratios act as sums do, and their priors agree.
    far = tsa.ETSModel(y + 1e4, error="mul", seasonal="mul", **options).fit(disp=0)
    assert far.log_evidence == pytest.approx(expected, abs=0.15)


def test_relative_errors():
    y = np.exp(noise((1, -1), (1, -0.6)) / 5)
    model = tsa.ETSModel(y, error="mul")
    over_scale = special.gammaln(N / 2) + N / 2 * (1 - np.log(N / 2)) + SCALE_HEIGHT
    width = 2 * y[:5].mean()
    integral = over_unit_cube(lambda a, b: model.loglike([a, b * width]), 30, 50) + np.log(width)
    expected = integral + over_scale - 0.5 * np.log(2 * np.pi * y.var())
    assert model.fit(disp=0).log_evidence == pytest.approx(expected, abs=0.1)


def test_var():
    series = np.c_[noise((1, -0.5)), noise((1, -0.3), seed=1) + noise((1, -0.5))][:31]
    y, lagged, n = series[1:], series[:-1] - series[:-1].mean(axis=0), 30
    # The flat intercept leaves the contrasts, whose rows and columns are both correlated.
    contrasts = linalg.null_space(np.ones((1, n)))
    shares, axes = np.linalg.eigh(contrasts.T @ lagged @ np.linalg.pinv(lagged) @ contrasts)
    values = axes.T @ contrasts.T @ y
    proposal = stats.invwishart(20, 18 * np.cov(values[:-2].T))
    draws = proposal.rvs(4000, random_state=0)
    inverse = np.linalg.inv(draws)
    spread = 1 + np.exp(LOG_G)[:, None] * np.round(shares)
    distances = np.einsum("ti,dij,tj->dt", values, inverse, values) @ (1 / spread.T)
    log_det = (n - 1) * np.linalg.slogdet(2 * np.pi * draws)[1][:, None] + 2 * np.log(spread).sum(1)
    likelihood = special.logsumexp(log_g_mass(n) - (distances + log_det) / 2, axis=1) - np.log(n)
    units = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    information = np.einsum("dij,ajk,dkl,bli->dab", inverse, units, inverse, units) / 2
    heights = np.linalg.slogdet(information / (2 * np.pi))[1] / 2
    heights -= np.linalg.slogdet(2 * np.pi * np.cov(y.T, ddof=0))[1] / 2
    weights = likelihood + heights - proposal.logpdf(draws.transpose(1, 2, 0))
    expected = special.logsumexp(weights) - np.log(len(draws))
    assert tsa.VAR(series).fit(1).log_evidence == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("y", [noise((1, -1), (1, -0.5)), noise()], ids=["inside", "on the bound"])
def test_unobserved_components_under_a_stated_prior(y):
    model = tsa.UnobservedComponents(y, "llevel")
    fit, spread = model.fit(disp=0), stats.expon()
    expected = over_unit_cube(
        lambda a, b: model.loglike([2 * a, b]) + spread.logpdf([2 * a, b]).sum() + np.log(2), 20, 50
    )
    prior = ic.priors.Independent(dict.fromkeys(model.param_names, spread))
    assert fit.evidence(prior).log_evidence == pytest.approx(expected, abs=0.1)
    with pytest.raises(ic.UnsupportedModelError, match="Independent"):
        fit.evidence()


def test_mass_in_the_wide_end_of_a_seasonal_funnel_is_found():
    """The only mode has nearly fixed seasons, and almost none of the posterior is near it."""
    y = load("airpassengers")["y"].astype(float)
    fit = tsa.ETSModel(y, "mul", "add", True, "mul", 12).fit(disp=0)
    found = fit.evidence()
    assert found.log_evidence > found.log_likelihood + found.log_prior + found.log_volume + 5
    assert fit.evidence(seed=1).log_evidence == pytest.approx(found.log_evidence, abs=0.15)


def test_a_table_scores_the_higher_maximum_that_the_evidence_sees():
    spots = sunspots.load_pandas().data["SUNACTIVITY"]
    fits = {q: tsa.ARIMA(spots, order=(3, 0, q)).fit() for q in (0, 2)}
    table = ic.compare(fits).table
    assert "params miss by 20" in table.loc[2, "note"]
    assert not table.loc[0, "note"]
    assert fits[2].model.fit(fits[2].evidence().mode).llf == pytest.approx(
        table["llf"][2], abs=0.01
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_mode_of_a_smooth_trend_is_found(seed):
    """Far from it, the best g swings between a tiny and a huge one."""
    noise = np.random.default_rng(seed).normal(size=120)
    y = 4.8 + np.cumsum(0.008 + 0.003 * noise.cumsum()) + 0.003 * noise
    fit = tsa.ETSModel(y, trend="add").fit(disp=0)
    found = fit.evidence()
    assert found.log_likelihood > found.llf - 10
    assert found.log_evidence == pytest.approx(fit.evidence(seed=1).log_evidence, abs=0.2)
