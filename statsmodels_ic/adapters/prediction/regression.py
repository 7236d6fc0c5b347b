"""Models whose mean is a function of one linear predictor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from ...data.new_data import NewData
from ...errors import ICError
from ...likelihoods.gaussian import LinearLikelihood
from ...likelihoods.links import latent_distribution, link_name, link_power
from ...numerics import Array, blocks
from .base import Predictor
from .records import Group, ModelPrediction, Moments

LOG, LOGIT, IDENTITY = links.Log(), links.Logit(), links.Identity()
NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
MASSES = _WEIGHTS / _WEIGHTS.sum()
CountDistribution = Callable[[Array, Array], Array]
"""The distribution function of an observation, at given values and means."""


def quadratic_forms(cov: Array, matrix: Array) -> Array:
    """``x' V x`` for each of the models' covariances and each row, shape (models, rows)."""
    if len(cov) == 1:
        return np.einsum("ji,ji->i", cov[0] @ matrix.T, matrix.T)[None]
    first, second = np.triu_indices(matrix.shape[1])
    packed = cov[:, first, second] * np.where(first == second, 1.0, 2.0)
    forms = np.empty((len(cov), len(matrix)))
    for rows in blocks(len(matrix), len(first)):
        forms[:, rows] = packed @ (matrix[rows, first] * matrix[rows, second]).T
    return forms


class IndexPredictor(Predictor):
    """A mean that is the inverse link of a linear predictor."""

    mean_link: Any = IDENTITY

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return link_power(self.mean_link) == 1

    @property
    def meaning(self) -> str:
        link, power = self.mean_link, link_power(self.mean_link)
        name = link_name(link) or type(link).__name__
        if power is not None:
            name = {0.0: "log", 1.0: "identity"}.get(power, f"power {power:g}")
        elif name == "cdflink":
            name = str(getattr(link.dbn, "name", link.dbn)).replace("norm", "probit")
        elif name == "negativebinomial":
            name += f" (alpha {link.alpha:g})"
        return f"effects on the mean through the {name} link"

    def predict(self, moments: Moments, data: NewData) -> ModelPrediction:
        link, matrix = self.mean_link, self.regressors(data)
        size = matrix.shape[1]
        eta = moments.mean[:, :size] @ matrix.T + data.shift(self)
        identity, latent = self.is_linear, latent_distribution(link)
        with np.errstate(over="ignore" if latent else None):  # a probability is then 0 or 1
            mean = eta if identity else link.inverse(eta)

        def index_variance() -> Array:
            return np.maximum(quadratic_forms(moments.cov[:, :size, :size], matrix), 0)

        def variance() -> Array:
            if identity:
                return index_variance()
            spread = index_variance()
            if latent is None:
                return spread * link.inverse_deriv(eta) ** 2
            # Under separation the slope underflows, though the probability could be anything.
            return np.where(spread > 1e4, 0.25, spread * np.exp(2 * latent.log_pdf(eta)))

        @cache
        def likely_means() -> list[Array]:
            spread = np.sqrt(index_variance())
            return [np.maximum(link.inverse(eta + node * spread), 1e-300) for node in NODES]

        def cdf(values: Array) -> Array:
            return np.tensordot(MASSES, [law(values, likely) for likely in likely_means()], 1)

        law: Any = self.law(moments)
        return ModelPrediction(mean, variance, self.noise(moments, data), law and cdf)

    def regressors(self, data: NewData) -> Array:
        """The columns that the leading parameters multiply."""
        return data.matrix(self)

    def noise(self, moments: Moments, data: NewData) -> Array | str:
        """See `ModelPrediction`."""
        return f"the distribution of a new observation is not worked out for this {self.kind}"

    def law(self, moments: Moments) -> CountDistribution | None:
        """The distribution of an observation that is not Gaussian, if it is known."""
        return None

    def weighted_noise(self, moments: Moments, data: NewData, fitted: Array | None) -> Array | str:
        """The scale over the new rows' weights, for a model that was `fitted` with weights."""
        try:
            weights = data.row_option(self, "weights", fitted)
        except ICError as error:
            if "weights" in data.options:
                raise
            return str(error)
        return moments.scale[:, None] / weights


class LinearPredictor(IndexPredictor):
    """Least squares."""

    models = ("OLS", "WLS", "GLS")
    has_scale = True

    def scale(self) -> float:
        if hasattr(self.results, "df_resid") and not self.adapter.facts.notes:
            # statsmodels counts rows of weight zero in its degrees of freedom.
            return float(self.results.scale) * self._df_ratio
        facts = self.adapter.facts
        residuals = self.model.wendog - self.model.wexog @ self._params
        return float(residuals @ residuals) / (facts.n - facts.k + 1)

    def df(self) -> float:
        return super().df() if self.robust else super().df() / self._df_ratio

    def estimate(self, c_hat: float | None = None) -> Moments:
        moments = super().estimate()
        cov = moments.cov if self.robust else moments.cov * self._df_ratio
        if self._solution is not None:
            unknown = np.nan if self.robust else self._solution.inverse_gram * moments.scale[0]
            moments = moments._replace(mean=self._params[None])
            cov = np.broadcast_to(unknown, cov.shape)
        return moments._replace(cov=cov if c_hat is None or self.robust else cov * c_hat)

    def noise(self, moments: Moments, data: NewData) -> Array | str:
        sigma = getattr(self.model, "sigma", None)
        if sigma is None:
            weights = self.row_values("weights", 1.0) if self.kind == "WLS" else None
        else:
            weights = self.aligned(1 / (sigma if sigma.ndim == 1 else sigma.diagonal()))
        return self.weighted_noise(moments, data, weights)

    @cached_property
    def _df_ratio(self) -> float:
        if self.kind != "WLS" or self.model.weights.all() or not hasattr(self.results, "df_resid"):
            return 1.0
        return self.results.df_resid / (self.results.df_resid - np.sum(self.model.weights == 0))

    @cached_property
    def _solution(self) -> Any:
        """The true solution, if statsmodels lost a badly scaled column."""
        if not self.adapter.facts.notes or not any("lost" in n for n in self.adapter.facts.notes):
            return None
        likelihood = self.adapter.likelihood()
        return likelihood.solution if isinstance(likelihood, LinearLikelihood) else None

    @property
    def _params(self) -> Array:
        solution = self._solution
        return np.asarray(self.results.params) if solution is None else solution.params[:, 0]


class GLMPredictor(IndexPredictor):
    """Generalised linear models, and their discrete twins."""

    models: ClassVar[tuple[str, ...]] = ("GLM", "Logit", "Probit", "Poisson")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.family = family = _TWINS.get(self.kind) or self.model.family
        self.mean_link = family.link
        counts = isinstance(
            family, families.Binomial | families.Poisson | families.NegativeBinomial
        )
        self.has_scale = not counts and getattr(self.adapter, "known_scale", None) is None
        if isinstance(family, families.Binomial):
            self.link = family.link if latent_distribution(family.link) else LOGIT
        elif not isinstance(family, families.Gaussian) or link_power(family.link) == 0:
            self.link = LOG

    def scale(self) -> float:
        return float(getattr(self.results, "scale", np.nan))

    def noise(self, moments: Moments, data: NewData) -> Array | str:
        if isinstance(self.family, families.Gaussian):
            return self.weighted_noise(moments, data, self.row_values("var_weights", 1.0))
        if isinstance(self.family, families.Binomial):
            return "a new binary observation is 0 or 1, with the predicted probability"
        return super().noise(moments, data)

    def law(self, moments: Moments) -> CountDistribution | None:
        family, scale = self.family, moments.scale[:, None]
        if self.adapter.facts.quasi or self.row_values("var_weights", 1.0) is not None:
            return None
        if isinstance(family, families.Poisson):
            return lambda y, mean: np.where(y < 0, 0.0, special.pdtr(np.floor(y), mean))
        if isinstance(family, families.NegativeBinomial):
            return lambda y, mean: _negative_binomial_cdf(y, mean, 1 / family.alpha)
        if isinstance(family, families.Gamma):
            return lambda y, mean: special.gammainc(1 / scale, np.maximum(y, 0) / (scale * mean))
        if isinstance(family, families.InverseGaussian):
            from scipy.stats import invgauss

            return lambda y, mean: invgauss.cdf(y, mean * scale, scale=1 / scale)
        return None


class DispersedPredictor(IndexPredictor):
    """Counts with a log link and an estimated dispersion."""

    models = ("NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
    mean_link = link = LOG

    @cached_property
    def names(self) -> list[str]:
        return [*self.design.names, "alpha"][: np.size(self.results.params)]

    @property
    def _power(self) -> float:
        """The power of the mean in the excess variance."""
        method = getattr(self.model, "loglike_method", None)
        return getattr(self.model, "parameterization", 1 if method == "nb1" else 2)

    def groups(self) -> list[Group]:
        family = "generalised Poisson" if self.kind == "GeneralizedPoisson" else "negative binomial"
        size, part = len(self.design.names), f"dispersion ({family}, power {self._power})"
        return self.term_groups(0) + [Group.single(n, size, part) for n in self.names[size:]]

    def law(self, moments: Moments) -> CountDistribution | None:
        if self.kind == "GeneralizedPoisson":
            return None
        alpha = 1.0 if self.names == self.design.names else np.maximum(moments.mean[:, -1:], 1e-9)
        return lambda y, mean: _negative_binomial_cdf(y, mean, mean ** (2 - self._power) / alpha)


class HazardPredictor(Predictor):
    """Partial and conditional likelihoods, which estimate no level."""

    models = ("PHReg", "ConditionalLogit", "ConditionalPoisson")

    @property
    def meaning(self) -> str:
        return "log hazard ratios" if self.kind == "PHReg" else f"effects in a {self.kind}"

    @property
    def robust(self) -> str | None:
        clustered = self.kind == "PHReg" and getattr(self.model, "groups", None) is not None
        return "cluster" if clustered else super().robust

    def predict(self, moments: Moments, data: NewData) -> ModelPrediction:
        raise self.refuse(
            "predicted mean",
            "Its likelihood estimates no level; exp(.params) gives the averaged ratios.",
        )


def _negative_binomial_cdf(y: Array, mean: Array, size: Any) -> Array:
    below = special.betainc(size, np.floor(np.maximum(y, 0)) + 1, size / (size + mean))
    return np.where(y < 0, 0.0, below)


_TWINS = {
    "Logit": families.Binomial(),
    "Probit": families.Binomial(links.Probit()),
    "Poisson": families.Poisson(),
}
