"""The response, link, weights and offset of a generalised linear model, read from statsmodels."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.discrete.discrete_model import DiscreteModel
from statsmodels.genmod import families as native
from statsmodels.genmod.families import links

from ..errors import DegenerateFitError, UnsupportedModelError
from ..likelihoods import families, scale_families
from ..likelihoods.gaussian import LinearLikelihood, Whitened
from ..likelihoods.links import CAUCHY, LOGISTIC, MAXIMUM, MINIMUM, NORMAL, Link
from ..likelihoods.scale_families import Tweedie
from ..likelihoods.single_index import SingleIndexLikelihood
from ..numerics import Array
from ..numerics.arrays import require_finite, require_weights
from ..numerics.tolerances import SAME_VARIANCE, WHOLE_NUMBER
from .formula import column_names
from .sample import Sample

WEIGHTS = ("freq_weights", "var_weights", "n_trials")
VARIANCE_POWERS = {
    native.Gaussian: 0,
    native.Poisson: 1,
    native.Gamma: 2,
    native.InverseGaussian: 3,
}
SCALE_FAMILIES = {
    0: scale_families.Gaussian,
    2: scale_families.Gamma,
    3: scale_families.InverseGaussian,
}
_LATENT = {
    "logit": LOGISTIC,
    "probit": NORMAL,
    "cloglog": MINIMUM,
    "loglog": MAXIMUM,
    "cauchy": CAUCHY,
}


class GLMData:
    """A GLM, or a discrete model that is one, apart from any estimate.

    Parameters
    ----------
    model : statsmodels model
    source : statsmodels family

    Attributes
    ----------
    power : float or None
        The power of the mean in the variance function, if it is one.
    weights : dict
        By name, those of the model's weights that are not all 1.
    rows : ndarray or None
        The rows with no weight of zero, or None if that is all of them.
    """

    def __init__(self, model: Any, source: Any) -> None:
        self.model, self.source = model, source
        self.is_binomial = type(source) is native.Binomial
        tweedie = type(source) is native.Tweedie
        self.power = source.var_power if tweedie else VARIANCE_POWERS.get(type(source))
        # Discrete models keep a weights keyword as an attribute, and then ignore it.
        names = () if isinstance(model, DiscreteModel) else WEIGHTS
        given = {name: np.asarray(getattr(model, name, 1.0), dtype=float) for name in names}
        self.weights = {name: x for name, x in given.items() if np.count_nonzero(x != 1)}
        self.rows = None
        if not all(values.all() for values in self.weights.values()):
            self.rows = np.flatnonzero(np.all(list(self.weights.values()), axis=0))

    def check(self) -> None:
        """Raise `DegenerateFitError` unless all the numbers are usable."""
        for name, values in self.weights.items():
            if name == "n_trials":
                require_finite(values, "endog")
            else:
                require_weights(values)
        require_finite(self.entering(self.model.endog), "endog")  # no trials give a NaN share
        require_finite(self.model.exog, "exog")
        require_finite(self.offset, "offset or exposure")

    @property
    def has_other_variance(self) -> bool:
        """Whether the family's variance function is not the one that its class has."""
        family, power, mean = self.source, self.power, np.array([0.2, 0.7])
        is_known = power is not None or type(family) in (native.Binomial, native.NegativeBinomial)
        is_own = family.variance is getattr(type(family), "variance", None)
        if not is_known or (is_own and not hasattr(family, "alpha")):
            return False
        # The binomial is the negative binomial with alpha = -1.
        own = mean + getattr(family, "alpha", -1.0) * mean**2 if power is None else mean**power
        return not abs(family.variance(mean) / own - 1).max() < SAME_VARIANCE

    def entering(self, values: Array) -> Array:
        """The rows of `values` that enter the likelihood."""
        return values if self.rows is None else values[self.rows]

    @property
    def n(self) -> float:
        counts = self.weights.get("freq_weights")
        return float(len(self.offset) if counts is None else self.entering(counts).sum())

    @property
    def design(self) -> Array:
        return self.entering(np.asarray(self.model.exog, dtype=float))

    @cached_property
    def offset(self) -> Array:
        """The offset plus the log exposure, for the entering rows."""
        return self.entering(total_offset(self.model))

    @cached_property
    def family(self) -> families.Family:
        """The response, link and weights of the entering rows."""
        response = self.entering(np.asarray(self.model.endog, dtype=float))
        self._require_range(response)
        source, power = self.source, self.power
        data = (response, read_link(source.link), *self._precision_and_frequency(response))
        if self.is_binomial:
            return families.binomial(*data)
        if type(source) is native.NegativeBinomial:
            return families.FixedNegativeBinomial(*data, source.alpha)
        if power == 1:
            return families.poisson(*data)
        if power in SCALE_FAMILIES:
            return SCALE_FAMILIES[int(power)](*data)
        if power is not None and 1 < power < 2:
            return Tweedie(*data, power)
        raise UnsupportedModelError(
            f"No density of this {type(source).__name__} family is available. Use one of "
            "statsmodels' own families; Tweedie needs var_power 0, 3 or from 1 to 2."
        )

    @property
    def whole_counts(self) -> bool:
        """Whether the response amounts to whole counts, out of whole trials if it is binomial."""
        response, precision = self.family.response, self.family.precision
        if not self.weights:
            return _whole(response)
        return _whole(response * precision) and (not self.is_binomial or _whole(precision))

    def sample(self) -> Sample:
        """The observations that enter the likelihood."""
        family, rows = self.family, self.rows
        weights = None if not self.weights or (family.frequency == 1).all() else family.frequency
        if family.has_scale:
            kind: Any = "density with a mass at zero" if family.on_boundary().any() else "density"
            return Sample(family.response, kind, rows, weights)
        counts = family.response * family.precision if self.weights else family.response
        counts = np.rint(counts) if self.weights and _whole(counts) else counts
        if not self.is_binomial:
            return Sample(counts, "probability", rows, weights)
        if (not self.weights or (family.precision == 1).all()) and family.on_boundary().all():
            return Sample(counts, "categories", rows, weights)
        return Sample(counts, "probability", rows, weights, conditions={"trials": family.precision})

    @property
    def is_linear(self) -> bool:
        """Whether the family is Gaussian with the identity link."""
        return self.power == 0 and self.family.link.power == 1

    def whitened(self) -> Whitened | None:
        """The data as an ordinary regression, if the model `is_linear`."""
        if not self.is_linear:
            return None
        family, root = self.family, np.sqrt(self.family.weights)
        response = (family.response - self.offset) * root
        design = self.design * root[:, None] if self.weights else self.design
        log_jacobian = 0.5 * float(family.frequency @ np.log(family.precision))
        return Whitened(response, design, root, family.size, log_jacobian)

    def predictor(self, params: Array) -> Array:
        """The linear predictor of the `rows`."""
        return self.design @ params + self.offset

    def likelihood(
        self, params: Array | None, covariance: Array | None, known_scale: float | None
    ) -> SingleIndexLikelihood | LinearLikelihood:
        """The likelihood. See `SingleIndexLikelihood` for the arguments."""
        names = column_names(self.model)
        if known_scale is None and (whitened := self.whitened()):
            return whitened.likelihood(names)
        with np.errstate(all="ignore"):
            likelihood = SingleIndexLikelihood(
                self.family, self.design, self.offset, names, known_scale
            )
            likelihood.stored_point = None if params is None else likelihood.to_point(params)
        likelihood.stored_covariance = covariance
        return likelihood

    def _precision_and_frequency(self, response: Array) -> tuple[Array, Array]:
        """Variance weights are trials, exposures or precisions; failing that, they repeat rows."""
        ones, given = np.ones(len(response)), {n: self.entering(x) for n, x in self.weights.items()}
        frequency, weights, trials = (given.get(name, ones) for name in WEIGHTS)
        if "n_trials" in given:
            return trials, frequency * weights
        if "var_weights" not in self.weights or self.is_binomial or self.power not in (None, 1):
            return weights, frequency
        are_rates = self.power == 1 and not _whole(response) and _whole(response * weights)
        return (weights, frequency) if are_rates else (ones, frequency * weights)

    def _require_range(self, response: Array) -> None:
        lowest, power = response.min(), self.power
        if (
            (power != 0 and lowest < 0)
            or (power is not None and power >= 2 and lowest == 0)
            or (self.is_binomial and response.max() > 1)
        ):
            raise DegenerateFitError(
                f"The response runs from {lowest:g} to {response.max():g}, outside the range of "
                f"the {type(self.source).__name__} family. Choose another family."
            )


def total_offset(model: Any) -> Array:
    """A model's offset plus its log exposure."""
    total = np.zeros(len(model.endog))
    for name in ("offset", "exposure"):
        if getattr(model, name, None) is not None:
            total += np.asarray(getattr(model, name), dtype=float)
    return total


def offset_options(model: Any) -> dict[str, Any]:
    """A model's ``offset`` and ``exposure`` as they were given, or None."""
    logged = getattr(model, "exposure", None)
    exposure = None if logged is None else np.exp(logged)
    return {"offset": getattr(model, "offset", None), "exposure": exposure}


def _whole(values: Array) -> bool:
    gaps = np.rint(values)
    gaps -= values
    return bool(np.abs(gaps, out=gaps).max() < WHOLE_NUMBER)


def link_name(link: Any) -> str:
    """The lower-case name of one of statsmodels' own links; empty for a user's subclass."""
    return type(link).__name__.lower() if type(link).__module__ == links.__name__ else ""


def read_link(link: Any) -> Link:
    """The link, with its power or its latent distribution if it is a standard one."""
    name = link_name(link)
    if name == "cdflink" and getattr(link.dbn, "name", "") == "norm":
        name = "probit"
    if name and isinstance(link, links.Power):
        return Link(link, float(link.power))
    return Link(link, 0.0 if name == "log" else None, _LATENT.get(name))
