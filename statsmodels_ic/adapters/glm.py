"""GLM with every family and link, and its discrete twins Logit, Probit and Poisson."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod import families as native
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults

from ..errors import DegenerateFitError
from ..numerics import Array, blocks
from ..registry import adapts
from .core import families, scale_families
from .core.base import SHORTFALL, Adapter, not_at_maximum, require_finite
from .core.formula import column_names
from .core.gaussian import LinearLikelihood, Whitened
from .core.links import LOGISTIC, latent_distribution, link_power
from .core.refit import Recipe, covariance_options
from .core.sample import Sample
from .core.single_index import SingleIndexLikelihood
from .core.tweedie import Tweedie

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


@adapts(GLMResults)
class GLMAdapter(Adapter):
    """Generalised linear models. The likelihood is recomputed from the data and the estimate."""

    models: ClassVar[tuple[type, ...]] = (GLM,)

    @property
    def llf(self) -> float:
        return self.likelihood().llf

    @property
    def k(self) -> float:
        likelihood = self.likelihood()
        if isinstance(likelihood, LinearLikelihood):
            return likelihood.k
        return likelihood.basis.rank + (self.known_scale is None)

    @property
    def n(self) -> float:
        return float(self.entering(self._frequency).sum())

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.likelihood().separation:
            notes.append(f"separation by {self.likelihood().separation}: llf is its supremum")
        if self.family.has_scale and self.known_scale is not None:
            notes.append(f"scale fixed at {self.known_scale:g}, not counted in k")
        return tuple(notes)

    @property
    def quasi(self) -> str | None:
        family = self.family
        if family.has_scale:
            return None
        if self._fitted_scale != 1 or isinstance(self._native_family, native.Tweedie):
            return "its scale is not fixed at 1"
        counts = family.response * family.precision
        if not (_whole(counts) and (self._power == 1 or _whole(family.precision))):
            return "its response does not amount to whole counts; give trials as var_weights"
        return None

    def pearson_chi2(self) -> float:
        likelihood = self.likelihood()
        if self.family.has_scale or isinstance(likelihood, LinearLikelihood):
            return super().pearson_chi2()
        with np.errstate(all="ignore"):
            return self.family.pearson_chi2(likelihood.predictor(likelihood.estimate))

    def check(self) -> None:
        if getattr(self.model, "endog", None) is not None and self._is_binomial:
            require_finite(self._trials, "endog")
            require_finite(self.model.exog, "exog")  # rows with no trials have a NaN proportion
            require_finite(self.entering(self.model.endog), "endog")
        else:
            super().check()
        require_finite(self.offset, "offset or exposure")
        for weights in (self._frequency, self._variance_weights):
            require_finite(weights, "weights")
            if weights.min() < 0 or not weights.any():
                raise DegenerateFitError("Weights must not be negative or all zero. Fix them.")

    def sample(self) -> Sample:
        family = self.family
        weights = None if (family.frequency == 1).all() else family.frequency
        if self._is_binomial:
            successes = family.response * family.precision
            successes = np.round(successes) if _whole(successes) else successes
            if (family.precision == 1).all() and family.on_boundary().all():
                return Sample(successes, "categories", self._rows, weights)
            trials = {"trials": family.precision}
            return Sample(successes, "probability", self._rows, weights, conditions=trials)
        if not family.has_scale:
            counts = family.response * family.precision
            counts = np.round(counts) if _whole(counts) else counts
            return Sample(counts, "probability", self._rows, weights)
        if family.on_boundary().any():
            return Sample(family.response, "density with a mass at zero", self._rows, weights)
        return Sample(family.response, "density", self._rows, weights)

    def likelihood(self) -> SingleIndexLikelihood | LinearLikelihood:
        return self._likelihood

    def whitened(self) -> Whitened | None:
        """The data as an ordinary regression, if this is a Gaussian linear model."""
        family = self.family
        if self._power != 0 or link_power(family.link) != 1 or self.known_scale is not None:
            return None
        root, design = np.sqrt(family.weights), self._design
        return Whitened(
            (family.response - self.offset) * root,
            design if (root == 1).all() else design * root[:, None],
            root,
            family.size,
            0.5 * float(family.frequency @ np.log(family.precision)),
        )

    def recipe(self) -> Recipe:
        model, cls = self.model, type(self.model)
        exposure = getattr(model, "exposure", None)
        row_options = {
            "offset": getattr(model, "offset", None),
            "exposure": None if exposure is None else np.exp(exposure),
        }
        if not isinstance(model, GLM):
            return Recipe(cls, cls.from_formula, self._fit, {}, row_options)
        for name in ("freq_weights", "var_weights"):
            if (getattr(model, name) != 1).any():
                row_options[name] = getattr(model, name)
        # A binomial family object stores the trials of whichever model last used it.
        options = {"family": copy.copy(model.family)}
        return Recipe(cls, cls.from_formula, self._fit, options, row_options)

    def entering(self, values: Array) -> Array:
        """The rows of `values` that enter the likelihood."""
        return values if self._rows is None else values[self._rows]

    @cached_property
    def offset(self) -> Array:
        """The offset plus the log exposure, for the entering rows."""
        return self.entering(total_offset(self.model))

    @cached_property
    def known_scale(self) -> float | None:
        """The scale if it is not estimated. statsmodels stores a fixed one as a 0-d array."""
        if self._power in (None, 1):
            return 1.0
        scale = self.results.scale
        return float(scale) if isinstance(scale, np.ndarray) else None

    @cached_property
    def family(self) -> families.Family:
        """The response, link and weights of the entering rows."""
        response = self.entering(np.asarray(self.model.endog, dtype=float))
        precision, frequency = self._variance_weights, self._frequency
        source, power = self._native_family, self._power
        if self._is_binomial and (self._trials != 1).any():
            precision, frequency = self._trials, frequency * precision
        elif power == 1 and not _whole(response) and _whole(response * self.entering(precision)):
            pass  # rates, with their exposures as weights
        elif power in (None, 1) and not self._is_binomial:
            precision, frequency = np.ones_like(precision), frequency * precision
        data = (response, source.link, self.entering(precision), self.entering(frequency))
        self._require_range(response)

        if self._is_binomial:
            latent = latent_distribution(source.link)
            if latent is LOGISTIC:
                return families.LogitBinomial(*data)
            return families.LatentBinomial(*data, latent) if latent else families.Binomial(*data)
        if type(source) is native.NegativeBinomial:
            return families.NegativeBinomial(*data, source.alpha)
        if power == 1:
            return (families.LogPoisson if link_power(source.link) == 0 else families.Poisson)(
                *data
            )
        if power in SCALE_FAMILIES:
            return SCALE_FAMILIES[int(power)](*data)
        if power is not None and 1 < power < 2:
            return Tweedie(*data, power)
        raise self.unsupported(
            f"density of this {type(source).__name__} family",
            "Use one of statsmodels' own families; Tweedie needs var_power 0, 3 or from 1 to 2.",
        )

    @property
    def _native_family(self) -> Any:
        return self.model.family

    @property
    def _is_binomial(self) -> bool:
        return type(self._native_family) is native.Binomial

    @property
    def _power(self) -> float | None:
        family = self._native_family
        if type(family) is native.Tweedie:
            return family.var_power
        return VARIANCE_POWERS.get(type(family))

    @property
    def _fitted_scale(self) -> float:
        return self.results.scale if isinstance(self.model, GLM) else 1.0

    @property
    def _design(self) -> Array:
        return self.entering(np.asarray(self.model.exog, dtype=float))

    def _per_row(self, name: str) -> Array:
        values = getattr(self.model, name, None) if isinstance(self.model, GLM) else None
        return self._ones if values is None else np.asarray(values, dtype=float)

    @cached_property
    def _ones(self) -> Array:
        return np.ones(len(self.model.endog))

    @cached_property
    def _frequency(self) -> Array:
        return self._per_row("freq_weights")

    @cached_property
    def _variance_weights(self) -> Array:
        return self._per_row("var_weights")

    @cached_property
    def _trials(self) -> Array:
        return self._per_row("n_trials")

    @cached_property
    def _rows(self) -> Array | None:
        enters = (self._frequency != 0) & (self._variance_weights != 0) & (self._trials != 0)
        return None if enters.all() else np.flatnonzero(enters)

    def _require_range(self, response: Array) -> None:
        lowest, power = response.min(), self._power
        if (
            (power != 0 and lowest < 0)
            or (power is not None and power >= 2 and lowest == 0)
            or (self._is_binomial and response.max() > 1)
        ):
            raise DegenerateFitError(
                f"The response runs from {lowest:g} to {response.max():g}, outside the range of "
                f"the {type(self._native_family).__name__} family. Choose another family."
            )

    @cached_property
    def _likelihood(self) -> SingleIndexLikelihood | LinearLikelihood:
        family, names = self.family, column_names(self.model)
        params = np.asarray(self.results.params, dtype=float)
        if not np.isfinite(params).all():
            raise not_at_maximum()
        if whitened := self.whitened():
            linear = whitened.likelihood(names)
            if self.model.df_model + 1 >= linear.solution.rank:
                self._require_maximum(linear.shortfall(params))
            return linear
        covariance = self.results.normalized_cov_params
        with np.errstate(all="ignore"):
            likelihood = SingleIndexLikelihood(
                family, self._design, self.offset, names, params, covariance, self.known_scale
            )
        if not likelihood.separation:
            self._require_maximum(likelihood.shortfall)
        return likelihood

    def _require_maximum(self, shortfall: float) -> None:
        """Refuse a fit that was cut short, or whose data no longer give its estimate.

        An optimiser that claimed convergence too early has had its work finished. Newton's
        method and IRLS do that only where a scale hides the gap; otherwise the data were edited.
        """
        if shortfall <= SHORTFALL / 100:
            return
        report = getattr(self.results, "mle_retvals", {})
        if not report.get("converged", getattr(self.results, "converged", False)):
            if shortfall > SHORTFALL:
                raise not_at_maximum(shortfall)
        elif self._method.lower() in ("irls", "newton") and not self._data_give_stored_scale():
            raise not_at_maximum(shortfall)

    def _data_give_stored_scale(self) -> bool:
        if self.known_scale is not None:
            return False
        pearson = self.family.pearson_chi2(self._design @ self.results.params + self.offset)
        return math.isclose(pearson / self.results.df_resid, self.results.scale, rel_tol=1e-7)

    @property
    def _method(self) -> str:
        settings = getattr(self.results, "mle_settings", {})
        return settings.get("optimizer") or getattr(self.results, "method", "newton")

    def _fit(self, model: Any, rows: Array) -> Any:
        options = covariance_options(self.results, rows)
        if self.family.has_scale and self.known_scale is not None:
            options["scale"] = self.known_scale
        elif isinstance(self.results.scale, np.ndarray):
            options["scale"] = float(self.results.scale)
        elif self._fitted_scale != 1:
            by_deviance = str(self.model.scaletype).lower() == "dev"
            options["scale"] = "dev" if by_deviance else None if self.family.has_scale else "X2"
        maxiter = 100 if self._method == "IRLS" else 1000
        return model.fit(method=self._method, maxiter=maxiter, **options)


@adapts(discrete.LogitResults, discrete.ProbitResults, discrete.PoissonResults)
class DiscreteAdapter(GLMAdapter):
    """The discrete models that are GLMs under another name."""

    models = (discrete.Logit, discrete.Probit, discrete.Poisson)

    @cached_property
    def _native_family(self) -> Any:
        return _TWINS[type(self.model)]

    def _fit(self, model: Any, rows: Array) -> Any:
        options = {"disp": 0, **covariance_options(self.results, rows)}
        try:
            result = model.fit(method=self._method, maxiter=200, **options)
            if result.converged:
                return result
        except np.linalg.LinAlgError:
            pass
        # Newton's method fails on separated or collinear data, where IRLS still gets there.
        family = copy.copy(self._native_family)
        twin = GLM(model.endog, model.exog, family=family, offset=total_offset(model))
        return model.fit(twin.fit().params, method="bfgs", maxiter=200, **options)


_TWINS = {
    discrete.Logit: native.Binomial(),
    discrete.Probit: native.Binomial(native.links.Probit()),
    discrete.Poisson: native.Poisson(),
}


def total_offset(model: Any) -> Array:
    """A model's offset plus its log exposure."""
    total = np.broadcast_to(0.0, len(model.endog))
    for name in ("offset", "exposure"):
        if getattr(model, name, None) is not None:
            total = total + np.asarray(getattr(model, name), dtype=float)
    return total


def _whole(values: Array) -> bool:
    runs = (values[rows] for rows in blocks(len(values), 4))
    return all(np.abs(run - np.rint(run)).max() < 1e-6 for run in runs)
