"""Zellner's g-priors: slopes are Normal(0, g * scale * J^-1), and g is fixed or has a prior."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

from ..errors import ICError
from ..numerics import Array, blocks
from .explicit import Prior, require_positive


@dataclass(frozen=True, repr=False)
class GPrior(Prior):
    """Base of the unit-free priors. `size` is always N, and `slopes` their number."""

    null: str | Sequence[str] | None = field(default=None, kw_only=True)
    heavy_tailed = True

    def __post_init__(self) -> None:
        null = self.null
        if not isinstance(null, str) and isinstance(null, Iterable):
            null = tuple(null)
            object.__setattr__(self, "null", null)
        is_formula = isinstance(null, str) and null.strip() and "~" not in null
        is_list = isinstance(null, tuple) and all(isinstance(name, str) for name in null)
        if not (null is None or is_formula or is_list):
            raise ICError(
                "null must be the right side of a formula, such as '1' or 'C(unit) + x', or a "
                f"list of column names, not {null!r}."
            )

    def __repr__(self) -> str:
        null = list(self.null) if isinstance(self.null, tuple) else self.null
        return self._describe(None if null is None else repr(null))

    def __str__(self) -> str:
        """As in a caption: without the usual null, and with a long one cut short."""
        if isinstance(self.null, tuple) and len(self.null) > 4:
            return self._describe(f"<{len(self.null)} columns>")
        return self._describe(None) if self.null == "1" else repr(self)

    def grid(self, size: float, slopes: int, signal: float) -> tuple[Array, Array]:
        """Evenly spaced nodes in log g and the log prior mass of each.

        They cover any integrand whose slopes have a chi-square statistic up to `signal`.
        """
        step = min(0.4, math.sqrt(1.0 / (slopes + 1)))
        low, centre, decay = self._extent(size, slopes)
        high = math.log(centre + signal) + 2 + 40 / (slopes + decay)
        return _nodes(self, size, low, step, math.ceil((high - low) / step) + 1)

    def likely_g(self, size: float, slopes: int, distance: Array) -> Array:
        """About the mode of log g, for slopes whose estimates have this ``b' J b``."""
        return (2 * self._extent(size, slopes)[1] + distance + slopes) / (slopes + 1)

    def log_kernel(self, distance: Array, size: float, slopes: int) -> Array:
        """``log E[g^(-slopes/2) exp(-distance / 2g)]``: the slopes' prior with g summed out."""
        largest = np.max(distance, initial=0.0, where=np.isfinite(distance))
        log_g, log_mass = self.grid(size, slopes, float(largest))
        base, rate = log_mass - slopes / 2 * log_g, np.exp(-log_g) / 2
        parts = blocks(len(distance), len(log_g))
        return np.concatenate([logsumexp(base - distance[p, None] * rate, axis=1) for p in parts])

    def _describe(self, null: str | None) -> str:
        return f"{type(self).__name__}({self._settings()}{f', null={null}' if null else ''})"

    def _settings(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in vars(self).items() if key != "null")

    def _extent(self, size: float, slopes: int) -> tuple[float, float, float]:
        """The lowest log g that matters, a typical g, and c in the tail ``g^(-c/2)``."""
        raise NotImplementedError

    def log_density(self, log_g: Array, size: float) -> Array:
        """Of log g, unless g is fixed."""
        raise NotImplementedError


@lru_cache(maxsize=256)  # the models of one set share a few grids
def _nodes(prior: GPrior, size: float, low: float, step: float, count: int) -> tuple[Array, Array]:
    log_g = low + step * np.arange(count)
    log_mass = prior.log_density(log_g, size) + math.log(step)
    log_g.flags.writeable = log_mass.flags.writeable = False
    return log_g, log_mass


@dataclass(frozen=True, repr=False)
class ZellnerSiow(GPrior):
    """The default prior: g is InvGamma(1/2, N r^2 / 2), so the slopes are jointly Cauchy.

    Parameters
    ----------
    r : float
        The scale of the standardised slopes.
    null : str or list of str, optional
        What is not under test, and gets a flat prior: the right side of a formula, or column
        names. The intercept belongs to it, unless the formula has a ``0`` or the list is empty.
        Left out, it is ``"1"``; but a search adds the terms that it keeps, and for ``y ~ 1``
        against ``y ~ 0`` it is ``"0"``.
    """

    r: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("ZellnerSiow", r=self.r)

    def scaled(self, factor: float) -> Prior:
        return replace(self, r=self.r * factor)

    def log_kernel(self, distance: Array, size: float, slopes: int) -> Array:
        rate, shape = size * self.r**2 / 2, (slopes + 1) / 2
        constant = 0.5 * math.log(rate / math.pi) + math.lgamma(shape)
        return constant - shape * np.log(rate + distance / 2)

    def _extent(self, size: float, slopes: int) -> tuple[float, float, float]:
        rate = size * self.r**2 / 2
        return math.log(rate / (2 * slopes + 30)), rate, 1.0

    def log_density(self, log_g: Array, size: float) -> Array:
        rate = size * self.r**2 / 2
        return 0.5 * (math.log(rate / math.pi) - log_g) - rate * np.exp(-log_g)


@dataclass(frozen=True, repr=False)
class G(GPrior):
    """Zellner's prior with a fixed g. On high-signal data it can reject real terms.

    Parameters
    ----------
    g : float, optional
        N, the number of observations, if left out.
    times : float
        Multiplies g, so that ``G(times=4)`` means ``g = 4 N``.
    null : str or list of str, optional
        As in `ZellnerSiow`.
    """

    g: float | None = None
    times: float = 1.0
    heavy_tailed = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("G", g=1.0 if self.g is None else self.g, times=self.times)

    def _settings(self) -> str:
        if self.g is not None:
            return f"g={self.g * self.times:g}"
        return "g=N" if self.times == 1 else f"g={self.times:g} N"

    def scaled(self, factor: float) -> Prior:
        return replace(self, times=self.times * factor**2)

    def grid(self, size: float, slopes: int, signal: float) -> tuple[Array, Array]:
        return np.array([math.log((self.g or size) * self.times)]), np.zeros(1)

    def likely_g(self, size: float, slopes: int, distance: Array) -> Array:
        return np.full(len(distance), (self.g or size) * self.times)


@dataclass(frozen=True, repr=False)
class HyperG(GPrior):
    """The hyper-g prior: g has the density ``(a - 2) / 2 * (1 + g)^(-a / 2)``.

    Parameters
    ----------
    a : float
        Above 2.
    null : str or list of str, optional
        As in `ZellnerSiow`.
    """

    a: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("HyperG", a=self.a)
        if self.a <= 2:
            raise ICError(f"HyperG needs a above 2 to be a proper prior, not {self.a!r}.")

    def _extent(self, size: float, slopes: int) -> tuple[float, float, float]:
        return -20 - math.log(slopes + self.a), 1.0, min(self.a - 2, 2.0)

    def log_density(self, log_g: Array, size: float) -> Array:
        return math.log(self.a / 2 - 1) + log_g - self.a / 2 * np.logaddexp(0, log_g)
