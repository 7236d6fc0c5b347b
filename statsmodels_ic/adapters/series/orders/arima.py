"""The orders, trend terms and differencings within an ARIMA or SARIMAX model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import compress, product, starmap
from typing import Any

import numpy as np

from ...._compat import state_space_options
from ....data.model_data import require_same
from ....data.quiet import quietly
from ....errors import ICError, UnsupportedModelError
from ....flags import FitFlag
from ....information import OWN_AICC, aicc
from ....likelihoods.series.arma import ArmaRegression
from ....likelihoods.series.arma_maximum import Key, near_unit_root, nested_maxima, places_of
from ....likelihoods.series.process import ROOT_MARGIN
from ....numerics import Array
from ....numerics.newton import Optimum
from ..arima import ARIMAAdapter, ArimaForm, is_plain_arima
from .base import Grid, Order, Run, Unfitted, as_order, describe_lags

MAX_TERMS = 15_000
"""The most AR and MA terms in all the candidates together."""
CLEAR_LEAD = 10.0
"""The lead in AICc over all the others with which a series shows that it needs an AR unit root."""
PREFIXES = ("ar.L", "ma.L", "ar.S.L", "ma.S.L")
TRENDS = {(): "n", (0,): "c", (1,): "t", (0, 1): "ct"}
TREND_WORDS = {0: "non-zero mean", 1: "drift", 2: "quadratic trend"}


class ArimaCandidate(Unfitted, ARIMAAdapter):
    """One `form`, with the maximum that was `found`."""

    cov_type = "opg"

    @cached_property
    def param_names(self) -> list[str]:
        own = {0: "const" if self.is_arima else "intercept", 1: "drift"}
        names = [own.get(power, f"trend.{power}") for power in self.form.powers]
        names += self.main_design.names
        for prefix, lags in zip(PREFIXES, self.form.lags, strict=True):
            names += [f"{prefix}{lag}" for lag in lags]
        return names + ["sigma2"] * (not self.model.concentrate_scale)

    @cached_property
    def free(self) -> Array:
        return np.ones(len(self.param_names), dtype=bool)

    @property
    def stored(self) -> Array:
        return np.zeros(len(self.param_names))

    @property
    def robust(self) -> str | None:
        return self.cov_type if self.cov_type.startswith("robust") else None

    @cached_property
    def fit(self) -> Any:
        form, (d, seasonal_d, period) = self.form, self.form.differences
        p, q, seasonal_p, seasonal_q = map(as_order, form.lags, (1, 1, period, period))
        options = state_space_options(self.model) | self.lost_options
        options.pop("initialization", None)
        options |= {"order": (p, d, q), "enforce_stationarity": not form.diffuse}
        options["seasonal_order"] = seasonal_p, seasonal_d, seasonal_q, period
        options["trend"] = TRENDS.get(form.powers) or np.bincount(form.powers).tolist()
        with quietly(), np.errstate(all="ignore"):
            model = type(self.model)(*self.arrays(slice(None)), **options)
            model.loglikelihood_burn = max(model.loglikelihood_burn, self.rows[0] - self._trimmed)
            fit = self.hold(model, self.scored, self.cov_type)
        ARIMAAdapter(fit).remember("maximum", lambda: self.maximum)
        return fit

    def refit_rows(self, rows: Array, columns: Sequence[int] | None) -> Any:
        """From its own fit, since `model` has the largest orders."""
        return ARIMAAdapter(self.fit).refit_rows(rows, columns)

    def opg_covariance(self, params: Array) -> Array:
        own = ARIMAAdapter(self.fit) if self.model.concentrate_scale else self.regression
        return own.opg_covariance(params)

    @property
    def _burn(self) -> int:
        return int(self.model.loglikelihood_burn)


class ArimaGrid(Grid):
    """Every p, q, P and Q up to the model's own, with and without each trend term.

    A candidate is the largest form with its differencing, and its key within that.
    """

    evidence_slack = 1.0

    def __init__(self, model: Any, options: Any, max_order: int | None, d: Any, D: Any) -> None:
        if not is_plain_arima(model):
            raise UnsupportedModelError(
                "search_orders needs a regression with ARIMA errors, without measurement_error, "
                "mle_regression=False, time_varying_regression or an initial state of your own. "
                "Drop that option, or fit the models yourself and pass them to compare."
            )
        super().__init__(ArimaCandidate(model), options, max_order)
        for now, then in self.largest.traces():
            require_same(now, then)
        form = self.largest.form
        self.choices = _listed("d", d, form.differences[0]), _listed("D", D, form.differences[1])
        if any(self.choices[1]) and form.differences[2] < 2:
            raise ICError("D= needs a season. Give the model one, as seasonal_order=(0, 0, 0, 12).")
        self.forms = self._on_shared_rows([*starmap(self._differenced, product(*self.choices))])
        trends = [(f, kept) for f in self.forms for kept in product((0, 1), repeat=len(f.powers))]
        counts = self.counts_up_to([*map(len, form.lags)], len(trends))
        if len(trends) * sum(map(sum, counts)) > MAX_TERMS:
            raise ICError(
                f"These {len(trends) * len(counts):,} models have more than {MAX_TERMS:,} AR and "
                "MA terms, which is the limit. Lower the orders, or cap their sum with max_order=."
            )
        self.keep([(f, own + kept) for own in counts for f, kept in trends], self._has_room)
        self._regressions: dict[ArimaForm, ArmaRegression] = {}
        self._ar_roots: set[str] = set()
        if np.isnan(self.largest.series).any():
            self.notes.append(OWN_AICC)  # it counts the gaps

    def orders(self, run: Run) -> Iterator[Order]:
        for largest in self.forms:
            keys = [key for own, key in self.candidates if own is largest]
            for key, found in nested_maxima(keys, partial(self._regression, largest), run):
                yield self._order(largest, key, found)

    def settle(self, orders: list[Order]) -> list[Order]:
        """An AR root near the unit circle is distrusted too, unless the series needs one."""
        llf, k = np.array([(order.llf, order.k) for order in super().settle(orders)]).T
        values, ma = aicc(llf, k, self.n), np.array([bool(order.flags) for order in orders])
        ar = np.array([order.name in self._ar_roots for order in orders])
        clear, with_ar, with_ma = (values[own].min(initial=np.inf) for own in (~ar & ~ma, ar, ma))
        if with_ma < min(clear, with_ar) - CLEAR_LEAD:
            self.notes.append(
                "Models with an MA root on the unit circle fit far better than those with weight. "
                "The series may need less differencing."
            )
        if with_ar < clear - CLEAR_LEAD:
            self.notes.append(
                f"The best models have an AR root within {ROOT_MARGIN} of the unit circle. They "
                "keep their weight, as no other comes near. The series may need differencing."
            )
            return orders
        flagged = zip(orders, ar, strict=True)
        return [one._replace(flags=FitFlag.BOUNDARY) if near else one for one, near in flagged]

    def _differenced(self, d: int, seasonal_d: int) -> ArimaForm:
        """The largest form with this differencing. Less of it leaves a level to estimate."""
        form, exog = self.largest.form, self.largest.main_design.matrix
        own, powers = len(form.spans), set(form.powers)
        if self.largest.is_arima:
            powers = {power for power in powers | {*range(own)} if power >= d + seasonal_d}
        elif d + seasonal_d < own:
            powers.add(0)
        if 0 not in form.powers and not np.ptp(exog, axis=0).all():
            powers.discard(0)
        new = form._replace(differences=(d, seasonal_d, form.differences[2]))
        moved = form.diffuse or form.burn <= sum(form.spans)  # then it is not the user's own
        burn = form.burn + moved * (sum(new.spans) - sum(form.spans))
        return new._replace(powers=tuple(sorted(powers)), burn=max(burn, 0))

    def _on_shared_rows(self, forms: list[ArimaForm]) -> list[ArimaForm]:
        rows = [self._candidate(form).rows for form in forms]
        if len(forms) > 1 or forms[0].diffuse:
            observed = np.flatnonzero(~np.isnan(self.largest.series))
            is_simple = self.model.simple_differencing
            firsts = [own[:1] if is_simple else np.setdiff1d(observed, own) + 1 for own in rows]
            forms = [form._replace(burn=np.hstack(firsts).max(initial=0)) for form in forms]
            rows = [self._candidate(form).rows for form in forms]
        if not all(np.array_equal(rows[0], own) for own in rows):
            raise ICError(
                "With simple_differencing=True, each order of differencing loses other rows to "
                "the gaps in this series. Drop that option."
            )
        self.n = len(rows[0])
        return forms

    def _has_room(self, candidate: tuple[ArimaForm, Key]) -> bool:
        """AICc needs n > k + 1, a lag needs a pair of values, and a season needs two cycles."""
        form, k = _nested(*candidate), sum(candidate[1]) + len(self.largest.main_design.names) + 1
        if any(form.lags[2:]) and 2 * form.differences[2] > len(self.largest.series):
            return False
        return self.n > max(k + 1, *(max(lags, default=0) for lags in form.lags))

    def _candidate(self, form: ArimaForm, **known: Any) -> ArimaCandidate:
        known |= {"series": self.largest.series, "main_design": self.largest.main_design}
        return ArimaCandidate(self.model, form=form, **self.options, **known)

    def _regression(self, largest: ArimaForm, key: Key) -> ArmaRegression:
        """With all the largest model's ARMA terms, but this model's trend and start."""
        widest = (own := _nested(largest, key))._replace(lags=largest.lags)
        if (label := own if own.diffuse else widest) not in self._regressions:
            candidate = self._candidate(widest, start=self._candidate(own).start)
            self._regressions[label] = candidate.regression
        return self._regressions[label]

    def _order(self, largest: ArimaForm, key: Key, found: Optimum) -> Order:
        form, k = _nested(largest, key), sum(key) + len(self.largest.main_design.names) + 1
        name, traits = self._describe(form)
        if found.flags & FitFlag.EXACT and not (largest is self.forms[-1] and all(key[4:])):
            # A unit root stands in for a level or a trend that dwarfs the noise.
            found = found._replace(flags=FitFlag.BOUNDARY)
        elif found.value > -np.inf:
            regression = self._regression(largest, key)
            k = len(regression.centre) + sum(key[:4]) + 1
            if not found.flags and near_unit_root(regression, found.point, ar=True):
                self._ar_roots.add(name)
            found = found._replace(point=found.point[places_of(regression, key)])
        number = self.forms.index(largest)  # differencings do not nest: it counts for and against
        counts = (*key[:4], len(form.powers), number, -number)
        adapter = partial(self._candidate, form, found=found)
        return Order(name, traits, counts, adapter, found.value, k, found.flags)

    def _describe(self, form: ArimaForm) -> tuple[str, tuple[str, ...]]:
        """The name, as R's forecast package writes it, and the orders that are in question."""
        d, D, period = form.differences
        p, q, P, Q = map(describe_lags, form.lags, (1, 1, period, period))
        name = f"ARIMA({p},{d},{q})" + f"({P},{D},{Q})[{period}]" * bool(D or any(form.lags[2:]))
        # A trend term is named for what it does to the levels.
        degrees = [power + (d + D) * (not self.largest.is_arima) for power in form.powers]
        terms = [TREND_WORDS.get(degree, f"trend of degree {degree}") for degree in degrees]
        if terms or not (d + D or self.largest.main_design.names):
            name += f" with {' and '.join(terms) or 'zero mean'}"
        traits = [f"p={p}", f"q={q}", f"P={P}", f"Q={Q}", f"d={d}", f"D={D}"]
        varies = *self.largest.form.lags, *(values[1:] for values in self.choices)
        return name, (*compress(traits, varies), *terms)


def _nested(largest: ArimaForm, key: Key) -> ArimaForm:
    lags = tuple([own[:count] for own, count in zip(largest.lags, key, strict=False)])
    return largest._replace(lags=lags, powers=tuple(compress(largest.powers, key[4:])))


def _listed(name: str, given: Any, own: int) -> list[int]:
    if given is None:
        return [own]
    values = list(given) if np.iterable(given) else [given]
    if not values or any(isinstance(v, bool) or v not in (0, 1, 2, 3) for v in values):
        raise ICError(f"{name}= takes orders of differencing from 0 to 3, not {given!r}.")
    return sorted({int(value) for value in values})
