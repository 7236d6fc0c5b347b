"""The terms that are not under test, and the prior that a g-prior gives to all the others."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..adapters.core.base import Adapter
from ..data.formula import Term, current_engine
from ..data.syntax import parse, term_key
from ..errors import DegenerateFitError, UnknownNameError, UnsupportedModelError
from ..likelihoods.base import Coefficients, Likelihood, NullFit
from ..numerics import TINY, Array, LogDensity, eigen, solve
from ..numerics.tolerances import DEPENDENT_COLUMN, NO_INFORMATION
from ..priors import GPrior, Prior
from .posterior import no_default_prior

UNBOUNDED_SD = 1000.0
"""Of a standardised coefficient that only perfectly predicted rows inform."""


class NullTerms(NamedTuple):
    """What gets a flat prior: the constant, if the design spans it, and these places.

    They count the columns of a design, or the coefficients of a likelihood.
    """

    constant: bool = True
    places: tuple[int, ...] = ()

    def among_coefficients(self, adapter: Adapter, names: Sequence[str]) -> NullTerms:
        """From the columns of a fit's design to their coefficients, in every lag and equation."""
        if not self.places or list(names) == (columns := adapter.design().names):
            return self
        known = {name: place for place, name in enumerate(names)}
        found: dict[int, list[int]] = {place: [] for place in self.places}
        with suppress(UnsupportedModelError):
            labels = adapter.posterior_names
            for group in adapter.param_groups():
                own = group.term.columns if group.matrix is None else ()
                for column, place in zip(own, group.places, strict=False):
                    if column in found and labels[place] in known:
                        found[column].append(known[labels[place]])
        if adapter.serial and not any(found.values()):  # names such as D.x.L1, or x.y in a VAR
            for column, places in found.items():
                places += [known[name] for name in names if f".{columns[column]}." in f".{name}."]
        lacking = [columns[column] for column, places in found.items() if not places]
        if lacking and not adapter.restricted:  # a constraint may leave a column no coefficient
            raise adapter.unsupported(
                f"flat prior on {lacking[0]!r}", "Give a prior of your own, or rank on AICc or BIC."
            )
        return self._replace(places=tuple(sorted(chain(*found.values()))))

    def directions(self, coefficients: Coefficients) -> Array | None:
        """Orthonormal working directions, as columns. None stands for the intercepts."""
        if self == INTERCEPT:
            return None
        intercepts = np.eye(coefficients.size, coefficients.intercepts * self.constant)
        spanning = np.hstack([intercepts, coefficients.from_user[:, list(self.places)]])
        if not spanning.size:
            return spanning[:, :0]
        spanning /= np.linalg.norm(spanning, axis=0) + TINY
        axes, triangle, _ = linalg.qr(spanning, mode="economic", pivoting=True)
        return axes[:, np.abs(triangle.diagonal()) > DEPENDENT_COLUMN]


INTERCEPT = NullTerms()


def with_null(prior: Prior, null: str | Sequence[str]) -> Prior:
    """A g-prior that leaves its ``null`` out gets this one. Any other prior stays as it is."""
    return replace(prior, null=null) if isinstance(prior, GPrior) and prior.null is None else prior


def is_test_of_mean(pair: Sequence[Adapter]) -> bool:
    """Whether two fits are ``y ~ 1`` and ``y ~ 0``, in independent rows."""
    if abs(pair[0].facts.k - pair[1].facts.k) != 1 or any(adapter.serial for adapter in pair):
        return False
    try:
        terms = [[term.factors for term in adapter.design().terms] for adapter in pair]
        if sorted(terms, key=len) != [[], [frozenset()]]:
            return False
        return not any(adapter.likelihood().own_information for adapter in pair)
    except (UnsupportedModelError, DegenerateFitError):
        return False


def null_columns(prior: Prior, terms: Sequence[Term], names: Sequence[str]) -> NullTerms:
    """Find a prior's ``null`` among the terms and columns of a design, or refuse."""
    null = prior.null if isinstance(prior, GPrior) else None
    if null is None or null == "1":
        return INTERCEPT
    if not isinstance(null, str):
        known = {name: place for place, name in enumerate(names)}
        if lacking := [name for name in null if name not in known]:
            raise _lacks(f"column {lacking[0]!r}", "columns", names)
        return NullTerms(bool(null), tuple(sorted({known[name] for name in null})))
    by_key = {term_key(term.factors or [term.name]): term for term in terms}
    engine = "formulaic" if "`" in null or "{" in null else current_engine()
    right = parse(null, engine).right
    columns: set[int] = set()
    for factors in filter(None, right):
        if term_key(factors) not in by_key:
            raise _lacks(f"term {':'.join(factors)!r}", "terms", [term.name for term in terms])
        columns.update(by_key[term_key(factors)].columns)
    return NullTerms(() in right, tuple(sorted(columns)))


def _lacks(what: str, kind: str, names: Sequence[str]) -> UnknownNameError:
    shown = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
    return UnknownNameError(
        f"The prior's null has the {what}, which this model lacks. Every model must hold all of "
        f"null. This one's {kind} are: {shown or 'none'}."
    )


class SlopePrior(NamedTuple):
    """Flat along `flat`; Normal(0, g J^-1) along `tested`, where J moves with the dispersion.

    Attributes
    ----------
    likelihood : Likelihood
    on_g : GPrior
    null : NullFit
    flat, tested : ndarray
        Orthonormal directions of the working coefficients, as columns. They leave out any that
        move only rows which the null terms predict perfectly.
    origin : ndarray
        Working parameters at which those rows add nothing to the log-likelihood.
    information : ndarray
        J for all the working coefficients, zero along `flat`, before it is divided.
    log_dispersion : callable
        The log of its divisor, at working points.
    """

    likelihood: Likelihood
    on_g: GPrior
    null: NullFit
    flat: Array
    tested: Array
    origin: Array
    information: Array
    log_dispersion: LogDensity

    @classmethod
    def of(cls, likelihood: Likelihood, on_g: GPrior, flat: Array | None) -> SlopePrior:
        """`flat` is as from `NullTerms.directions`."""
        null = likelihood.null_fit(flat)
        if null is None:
            raise no_default_prior(likelihood.names)
        count, origin = likelihood.coefficients.size, np.zeros(len(likelihood.start))
        if flat is None:
            axes, intercepts = np.eye(count), likelihood.coefficients.intercepts
            flat, tested = axes[:, :intercepts], axes[:, intercepts:]
        else:
            tested = _complement(flat)
        if null.free.size:
            flat = flat @ _complement(flat.T @ null.free)
            origin[:count] = 3 * null.free @ (null.point[:count] @ null.free)
        whole, log_dispersion = likelihood.slope_variance(null)
        information = _projected(whole, flat)
        if null.free.size:
            values, vectors = eigen(tested.T @ information @ tested)
            tested = tested @ vectors[:, values > NO_INFORMATION * whole.max()]
        return cls(likelihood, on_g, null, flat, tested, origin, information, log_dispersion)

    @property
    def unbounded_cov(self) -> Array:
        """Stands for the infinite posterior variance where the null fit is at infinity."""
        return UNBOUNDED_SD**2 * self.null.free @ self.null.free.T

    def own_information(self, points: Array) -> Array | None:
        """`information` at each of working `points`, if it moves by more than a factor."""
        if not (self.likelihood.own_information and self.tested.size):
            return None
        count, at_null = len(self.information), points.copy()
        at_null[:, :count] = self.null.point[:count]
        matrices = self.likelihood.information(at_null)
        sign, log_det = np.linalg.slogdet(self.flat.T @ np.nan_to_num(matrices) @ self.flat)
        valid = (sign > 0) & np.isfinite(log_det + matrices.sum(axis=(1, 2)))  # else it is far out
        return _projected(
            np.where(valid[:, None, None], matrices, self.null.information), self.flat
        )

    def require_overlap(self) -> None:
        """Under complete separation the posterior keeps the tails of the prior."""
        likelihood = self.likelihood
        if likelihood.completely_separated and self.on_g.heavy_tailed and self.tested.size:
            raise DegenerateFitError(
                f"The data are completely separated by {likelihood.separation}, so the posterior "
                f"keeps the heavy tails of {self.on_g} and no evidence can be trusted. Use "
                "prior=statsmodels_ic.priors.G(), or rank on AICc or BIC."
            )


def _projected(information: Array, flat: Array) -> Array:
    """One matrix or a stack of them, with the `flat` directions projected out."""
    cross = flat.T @ information
    return information - cross.swapaxes(-1, -2) @ solve(cross @ flat, cross)


def _complement(directions: Array) -> Array:
    """Orthonormal columns that complete these independent ones."""
    return np.linalg.qr(directions, mode="complete")[0][:, directions.shape[1] :]
