"""The records that hold an evidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..adapters.core.reader import Facts
from ..information import bic
from ..likelihoods.base import Embedding
from ..numerics import Array
from ..priors import Prior


class Terms(NamedTuple):
    """The plain numbers of an `Evidence`."""

    log_evidence: float
    log_likelihood: float
    log_prior: float
    log_volume: float
    mode: Array
    names: list[str]
    method: str = "laplace"
    mc_error: float | None = None
    pareto_k: float | None = None

    def embedded(self, embedding: Embedding) -> Terms:
        """The same, with all the coefficients of a constrained fit in place of the free ones."""
        names = [*embedding.names, *self.names[embedding.matrix.shape[1] :]]
        return self._replace(mode=_embedded(embedding, self.mode, shifted=True), names=names)


class Integral(NamedTuple):
    """An evidence, and a way to the posterior mean and covariance of the named parameters."""

    terms: Terms
    moments: Callable[[], tuple[Array, Array]]

    def embedded(self, embedding: Embedding) -> Integral:
        """See `Terms.embedded`."""

        def moments() -> tuple[Array, Array]:
            mean, cov = self.moments()
            half = _embedded(embedding, cov)
            return _embedded(embedding, mean, shifted=True), _embedded(embedding, half.T)

        return Integral(self.terms.embedded(embedding), moments)


def _embedded(embedding: Embedding, values: Array, shifted: bool = False) -> Array:
    free = embedding.matrix.shape[1]
    coefficients = embedding.matrix @ values[:free] + (embedding.shift if shifted else 0.0)
    return np.concatenate([coefficients, values[free:]])


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """A log marginal likelihood: ``log_likelihood + log_prior + log_volume + correction``.

    Attributes
    ----------
    log_evidence : float
        Higher is better.
    log_likelihood, log_prior : float
        Their values at the posterior mode. Under a g-prior they are at the best g, and the
        density is of standardised coefficients.
    log_volume : float
        ``(K/2) log 2 pi - (1/2) log |A|``, where A is the posterior's curvature at its mode.
    correction : float
        What the integrals over g and the scale, the next term of the expansion, or sampling
        add to the plain Laplace formula.
    mode : Series
        The posterior mode, in the model's own parameters.
    prior : Prior
    method : str
        ``"laplace"``, ``"stored"``, or ``"importance"`` if the value was sampled.
    mc_error : float or None
        The Monte Carlo standard error, if any random points were used.
    pareto_k : float or None
        The tail index of the importance weights, if the value was sampled. Lower is better.
    llf, k, n : float
        What BIC is computed from.
    """

    log_evidence: float
    log_likelihood: float
    log_prior: float
    log_volume: float
    correction: float
    mode: pd.Series
    prior: Prior
    method: str
    mc_error: float | None
    pareto_k: float | None
    llf: float
    k: float
    n: float

    @classmethod
    def from_terms(cls, terms: Terms, prior: Prior, facts: Facts) -> Evidence:
        """Assemble the record."""
        fields = terms._asdict()
        fields["mode"] = pd.Series(np.array(terms.mode), index=fields.pop("names"), name="mode")
        correction = terms.log_evidence - terms.log_likelihood - terms.log_prior - terms.log_volume
        fields |= {"llf": facts.llf, "k": facts.k, "n": facts.n}
        return cls(**fields, correction=correction, prior=prior)

    @property
    def bic_laplace(self) -> float:
        """``-2 * log_evidence``, on the scale of BIC."""
        return -2 * self.log_evidence

    @property
    def terms(self) -> pd.DataFrame:
        """Each term (``Laplace``) beside what BIC keeps of it (``BIC``), and their totals."""
        kept = -bic(self.llf, self.k, self.n) / 2
        rows = {
            "log likelihood": (self.log_likelihood, self.llf),
            "log prior": (self.log_prior, 0.0),
            "log volume": (self.log_volume, kept - self.llf),
            "correction": (self.correction, 0.0),
            "log evidence": (self.log_evidence, kept),
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=["Laplace", "BIC"])

    def plot(self, ax: Any = None) -> Any:
        """Draw the terms beside BIC's.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from ..report.plots import evidence_terms

        return evidence_terms(self.terms, str(self.prior), ax)

    def __repr__(self) -> str:
        what_bic_keeps = ["the maximum", "nothing", "-(k/2) log n", "nothing", "", ""]
        table = self.terms
        table.loc["times -2"] = -2 * table.loc["log evidence"]
        lines = [
            f"Evidence ({self.method}), prior {self.prior}, k = {self.k:g}, n = {self.n:g}",
            table.assign(**{"BIC keeps": what_bic_keeps}).to_string(float_format="{:.3f}".format),
        ]
        if self.mc_error:
            tail = "" if self.pareto_k is None else f", Pareto k {self.pareto_k:.2f}"
            lines.append(f"Monte Carlo error {self.mc_error:.2g}{tail}")
        return "\n".join(line.rstrip() for line in "\n".join(lines).splitlines())
