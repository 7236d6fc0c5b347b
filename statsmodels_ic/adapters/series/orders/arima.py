"""The orders, trend terms and differencings within an ARIMA or SARIMAX model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import compress, product
from typing import Any

import numpy as np

from ...._compat import state_space_options
from ....errors import ICError, UnsupportedModelError
from ....flags import FitFlag
from ....information import aicc
from ....likelihoods.series.arma import ArmaRegression
from ....likelihoods.series.arma_maximum import ROOT_MARGIN, Key, near_unit_root, nested_maxima
from ....likelihoods.series.base import optimum_at
from ....numerics import Array
from ....numerics.arrays import require_finite
from ....numerics.newton import Optimum
from ...core.estimates import Moments
from ..arima import ARIMAAdapter, ArimaForm, is_plain_arima
from ..base import known, require_found
from .base import (
    Grid,
    Order,
    Run,
    Unfitted,
    counts_up_to,
    describe_lags,
    require_unedited,
    require_varying,
)

MAX_TERMS = 15_000
"""The most AR and MA terms in all the candidates together."""
CLEAR_LEAD = 10.0
"""The lead in AICc over all the others with which a series shows that it needs an AR unit root."""
PREFIXES = ("ar.L", "ma.L", "ar.S.L", "ma.S.L")
TRENDS = {(): "n", (0,): "c", (1,): "t", (0, 1): "ct"}


class ArimaCandidate(Unfitted, ARIMAAdapter):
    """One `form`, with the maximum that was `found` in its ARMA coefficients."""

    found: Optimum
    cov_type = "opg"

    @cached_property
    def param_names(self) -> list[str]:
        own = {0: "const" if self.kind == "ARIMA" else "intercept", 1: "drift"}
        trend = [own.get(power, f"trend.{power}") for power in self.form.powers]
        arma = [
            f"{p}{lag}" for p, lags in zip(PREFIXES, self.form.lags, strict=True) for lag in lags
        ]
        return [*trend, *self.main_design.names, *arma, "sigma2"][
            : -1 if self.model.concentrate_scale else None
        ]

    @cached_property
    def free(self) -> Array:
        return np.ones(len(self.param_names), dtype=bool)

    @cached_property
    def regression(self) -> ArmaRegression:
        return self.regression_at(np.zeros(len(self.free)), self.free)

    @property
    def stored(self) -> Array:
        return self.maximum.point

    @property
    def robust(self) -> str | None:
        return self.cov_type if self.cov_type.startswith("robust") else None

    def find_maximum(self) -> Optimum:
        params = self.regression.params(require_found(self.found).point)
        return self.found._replace(point=params[: len(self.free)])

    def estimate(self, c_hat: float | None = None) -> Moments:
        """The default covariance, from the outer products of the scores, needs no fit."""
        if self.cov_type != "opg" or self.model.concentrate_scale:
            return self.stored_estimate(c_hat)
        return known(self.stored)._replace(cov=self.regression.opg_covariance(self.stored)[None])

    def make_fit(self) -> Any:
        form, maximum = self.form, self.maximum
        d, seasonal_d, period = form.differences
        p, q, seasonal_p, seasonal_q = map(_as_order, form.lags, (1, 1, period, period))
        options = state_space_options(self.model) | self.lost_options
        options.pop("initialization", None)
        options |= {
            "order": (p, d, q),
            "seasonal_order": (seasonal_p, seasonal_d, seasonal_q, period),
            "trend": TRENDS.get(form.powers) or np.bincount(form.powers).tolist(),
            "enforce_stationarity": not form.diffuse,
        }
        endog, exog = self.arrays(slice(None))
        model = type(self.model)(endog, exog=exog, **options)
        model.loglikelihood_burn = max(model.loglikelihood_burn, self.rows[0] - self._trimmed)
        fit = self.hold(model, maximum.point, self.cov_type)
        ARIMAAdapter(fit).remember("maximum", lambda: maximum)
        return fit

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        """From its own fit, since `model` has the largest orders."""
        return ARIMAAdapter(self.fit).refit_rows(rows, columns)

    @property
    def _burn(self) -> int:
        return int(self.model.loglikelihood_burn)


class ArimaGrid(Grid):
    """Every p, q, P and Q up to the model's own, with and without each trend term."""

    evidence_slack = 1.0

    def __init__(self, model: Any, options: Any, max_order: int | None, d: Any, D: Any) -> None:
        if not is_plain_arima(model):
            raise UnsupportedModelError(
                "search_orders needs a regression with ARIMA errors, without measurement_error, "
                "mle_regression=False, time_varying_regression or an initial state of your own. "
                "Drop that option, or fit the models yourself and pass them to compare."
            )
        self.model, self.options, self.notes = model, options, []
        self.largest = largest = ArimaCandidate(model)
        require_varying(largest.series, gaps=True)
        require_finite(largest.main_design.matrix, "exog")
        require_unedited(ARIMAAdapter.traces(largest))
        form, period = largest.form, largest.form.differences[2]
        choices = _listed("d", d, form.differences[0]), _listed("D", D, form.differences[1])
        if any(choices[1]) and period < 2:
            raise ICError("D= needs a season. Give the model one, as seasonal_order=(0, 0, 0, 12).")
        self.forms = self._on_shared_rows([self._differenced(*pair) for pair in product(*choices)])
        self.used = [i for i, lags in enumerate(form.lags) if lags]
        copies = sum(2 ** len(own.powers) for own in self.forms)
        counts = counts_up_to([len(form.lags[i]) for i in self.used], max_order, copies)
        if copies * sum(map(sum, counts)) > MAX_TERMS:
            raise ICError(
                f"These {copies * len(counts):,} models have more than {MAX_TERMS:,} AR and MA "
                "terms, which is the limit. Lower the orders, or cap their sum with max_order=."
            )
        everything = [
            (number, (*orders, *trend))
            for number, own in enumerate(self.forms)
            for orders in counts
            for trend in product((0, 1), repeat=len(own.powers))
        ]
        self.candidates = self.keep(everything, self._has_room)
        self._regressions: dict[ArimaForm, ArmaRegression] = {}
        self._ar_roots: set[str] = set()
        if np.isnan(largest.series).any():
            self.notes.append("statsmodels' own aicc of these models differs: it counts the gaps.")

    @staticmethod
    def options_of(adapter: Any) -> dict[str, Any]:
        return {"cov_type": adapter.results.cov_type}

    def orders(self, run: Run) -> Iterator[Order]:
        for number in range(len(self.forms)):
            keys = [key for own, key in self.candidates if own == number]
            for key, found in nested_maxima(keys, partial(self._regression, number), run):
                yield self._order(number, key, found)

    def settle(self, orders: list[Order]) -> list[Order]:
        """An AR root near the unit circle is distrusted too, unless the series needs one."""
        llf, k = np.array([(order.llf, order.k) for order in orders]).T
        values, ma = aicc(llf, k, self.n), np.array([bool(order.flags) for order in orders])
        ar = np.array([order.name in self._ar_roots for order in orders])
        lowest = [values[rows].min(initial=np.inf) for rows in (~ar & ~ma, ar, ma)]
        if lowest[2] < min(lowest[:2]) - CLEAR_LEAD:
            self.notes.append(
                "Models with an MA root on the unit circle fit far better than those with weight. "
                "The series may need less differencing."
            )
        if lowest[1] < lowest[0] - CLEAR_LEAD:
            self.notes.append(
                f"The best models have an AR root within {ROOT_MARGIN} of the unit circle. They "
                "keep their weight, as no other comes near. The series may need differencing."
            )
            return orders
        return [
            o._replace(flags=o.flags | FitFlag.BOUNDARY) if o.name in self._ar_roots else o
            for o in orders
        ]

    def _differenced(self, d: int, seasonal_d: int) -> ArimaForm:
        """The largest form with this differencing. Less of it leaves a level to estimate."""
        form, exog = self.largest.form, self.largest.main_design.matrix
        own, powers = sum(form.differences[:2]), set(form.powers)
        if self.largest.kind == "ARIMA":
            powers = {power for power in powers | {*range(own)} if power >= d + seasonal_d}
        elif d + seasonal_d < own:
            powers.add(0)
        if 0 not in form.powers and not np.ptp(exog, axis=0).all():
            powers.discard(0)
        new = form._replace(differences=(d, seasonal_d, form.differences[2]))
        moved = form.diffuse or form.burn <= form.differenced  # then it is not the user's own
        burn = form.burn + moved * (new.differenced - form.differenced)
        return new._replace(powers=tuple(sorted(powers)), burn=max(burn, 0))

    def _on_shared_rows(self, forms: list[ArimaForm]) -> list[ArimaForm]:
        observed = np.flatnonzero(~np.isnan(self.largest.series))
        rows = [self._candidate(form).rows for form in forms]
        if len(forms) > 1 or forms[0].diffuse:
            firsts = (
                rows
                if self.model.simple_differencing
                else [np.setdiff1d(observed, r) + 1 for r in rows]
            )
            pick = 0 if self.model.simple_differencing else -1
            burn = int(max((own[pick] for own in firsts if len(own)), default=0))
            forms = [form._replace(burn=burn) for form in forms]
            rows = [self._candidate(form).rows for form in forms]
        if not all(np.array_equal(rows[0], own) for own in rows):
            raise ICError(
                "With simple_differencing=True, each order of differencing loses other rows to "
                "the gaps in this series. Drop that option."
            )
        self.n = len(rows[0])
        return forms

    def _form(self, number: int, key: Key) -> ArimaForm:
        form, counts = self.forms[number], dict(zip(self.used, key, strict=False))
        lags = tuple([own[: counts.get(i, 0)] for i, own in enumerate(form.lags)])
        return form._replace(lags=lags, powers=tuple(compress(form.powers, key[len(self.used) :])))

    def _has_room(self, candidate: tuple[int, Key]) -> bool:
        """AICc needs n > k + 1, a lag needs a pair of values, and a season needs two cycles."""
        form, k = (
            self._form(*candidate),
            sum(candidate[1]) + len(self.largest.main_design.names) + 1,
        )
        if any(form.lags[2:]) and 2 * form.differences[2] > len(self.largest.series):
            return False
        return self.n > max(k + 1, *(lags[-1] for lags in form.lags if lags), 0)

    def _candidate(self, form: ArimaForm, **more: Any) -> ArimaCandidate:
        shared = {"series": self.largest.series, "main_design": self.largest.main_design}
        return ArimaCandidate(self.model, form=form, **shared, **self.options, **more)

    def _regression(self, number: int, key: Key) -> ArmaRegression:
        """With all the largest model's ARMA terms, but this model's trend and start."""
        own = self._form(number, key)
        widest = own._replace(lags=self.largest.form.lags)
        label = own if own.diffuse else widest
        if label not in self._regressions:
            self._regressions[label] = self._candidate(
                widest, start=self._candidate(own).start
            ).regression
        return self._regressions[label]

    def _order(self, number: int, key: Key, found: Optimum) -> Order:
        form, k = self._form(number, key), sum(key) + len(self.largest.main_design.names) + 1
        name, traits = self._describe(form, self.forms[number])
        if found.value > -np.inf:
            regression = self._regression(number, key)
            k = len(regression.centre) + sum(key[: len(self.used)]) + 1
            if not found.flags and near_unit_root(regression, found.point, ar=True):
                self._ar_roots.add(name)
            kept = zip(regression.located, key, strict=False)
            own = np.concatenate([[], *(found.point[place][:count] for (_, place), count in kept)])
            found = optimum_at(own, found.value, found.flags)
        # Differencings do not nest, so each counts for one and against the others.
        counts = (*map(len, form.lags), len(form.powers), number, -number)
        adapter = partial(self._candidate, form, found=found)
        return Order(name, traits, counts, found.value, k, adapter, found.flags)

    def _describe(self, form: ArimaForm, largest: ArimaForm) -> tuple[str, tuple[str, ...]]:
        """The name, as R's forecast package writes it, and the orders that are in question."""
        d, seasonal_d, period = form.differences
        p, q, *seasonal = map(describe_lags, form.lags, (1, 1, period, period))
        name = f"ARIMA({p},{d},{q})"
        if seasonal_d or any(form.lags[2:]):
            name += f"({seasonal[0]},{seasonal_d},{seasonal[1]})[{period}]"
        # A trend term is named for what it does to the levels.
        integrated = d + seasonal_d
        degrees = [power + integrated * (self.largest.kind != "ARIMA") for power in form.powers]
        words = {0: "non-zero mean", 1: "drift", 2: "quadratic trend"}
        terms = [words.get(degree, f"trend of degree {degree}") for degree in degrees]
        if terms or not (integrated or self.largest.main_design.names):
            name += f" with {' and '.join(terms) or 'zero mean'}"
        orders = {"p": p, "d": d, "q": q, "P": seasonal[0], "D": seasonal_d, "Q": seasonal[1]}
        varies: dict[str, Any] = dict(zip("pqPQ", largest.lags, strict=True))
        varies |= {
            letter: len({f.differences[i] for f in self.forms}) > 1 for i, letter in enumerate("dD")
        }
        return name, (*(f"{o}={value}" for o, value in orders.items() if varies[o]), *terms)


def _as_order(lags: tuple[int, ...], step: int) -> int | list[int]:
    """Some lags as statsmodels takes them: a run by its length, and others as a list."""
    own = [lag // step for lag in lags]
    return len(own) if len(own) == max(own, default=0) else own


def _listed(name: str, given: Any, own: int) -> list[int]:
    if given is None:
        return [own]
    values = list(given) if np.iterable(given) else [given]
    if not values or any(isinstance(v, bool) or v not in (0, 1, 2, 3) for v in values):
        raise ICError(
            f"{name}= takes orders of differencing from 0 to 3, such as [0, 1], not {given!r}."
        )
    return sorted({int(value) for value in values})
