"""Beta regression for shares."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.othermod import betareg

from .._compat import altered
from ..data.formula import SecondPart
from ..data.glm_data import read_link
from ..likelihoods.beta import BetaLikelihood
from ..numerics import Array
from ..registry import adapts
from .core.estimates import InformationRule, is_nearer
from .core.prediction import LOGIT
from .core.regression import RegressionAdapter, as_floats, exog_names


def read_beta(model: Any) -> BetaLikelihood:
    """Of BetaModel."""
    arrays = map(as_floats, (model.endog, model.exog, model.exog_precision))
    links = read_link(model.link), read_link(model.link_precision)
    return BetaLikelihood(*arrays, exog_names(model), *links)  # type: ignore[call-arg, arg-type]


@adapts(betareg.BetaResults)
class BetaAdapter(RegressionAdapter):
    """Beta regression. The terms are those of the mean, and the precision is its second part."""

    models = (betareg.BetaModel,)
    describe = read_beta
    by_row = ("exog_precision",)
    known_options = ("link", "link_precision", *by_row)
    interval_link = LOGIT
    second_option = "exog_precision"

    @property
    def mean_link(self) -> Any:
        return self.model.link

    def options(self) -> Mapping[str, Any]:
        return {"link": self.model.link, "link_precision": self.model.link_precision}

    def row_options(self) -> dict[str, Any]:
        is_default = self.regression.blocks[0].param_names == ["precision"]
        return {"exog_precision": None if is_default else self.second_part().frame()}

    def second_part(self) -> SecondPart:
        names = [name.removeprefix("precision-") for name in self.regression.blocks[0].param_names]
        return SecondPart.of_columns("precision", np.asarray(self.model.exog_precision), names)

    @cached_property
    def expected_information(self) -> bool:
        """Whether the fit has ``cov_type="eim"``. The model only knows how it was last fitted."""
        stored, params = self.results.normalized_cov_params, self.params
        if stored is None or self.robust:
            return False
        twins = (altered(self.model, hess_type=kind) for kind in ("eim", "oim"))
        return is_nearer(stored, *(-twin.hessian(params) for twin in twins))

    @property
    def information_rule(self) -> InformationRule | None:
        return None if self.expected_information else super().information_rule

    def fit_from(self, model: Any, start: Array, rows: Array, **options: Any) -> Any:
        if self.expected_information:
            options["cov_type"] = "eim"
        return super().fit_from(model, start, rows, **options)
