"""What a table or a plot says about how its models were weighed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..report.table import HEADERS, format_number

if TYPE_CHECKING:
    from .ranking import Ranking

_HOW = {"enumerated": " (all, enumerated)", "sampled": " (sampled)"}


def criterion_name(ranking: Ranking) -> str:
    """The criterion as it is written in prose."""
    criterion = ranking.scoring.criterion
    return criterion if ranking.scoring.is_bayesian else HEADERS[criterion].text


def weight_name(ranking: Ranking) -> str:
    """What a model's weight is. Only under ``bic_laplace`` is it called a probability."""
    if ranking.scoring.is_bayesian:
        return "posterior probability"
    if ranking.scoring.criterion == "cv":
        return "stacking weight"
    return f"{criterion_name(ranking)} weight"


def inclusion_name(ranking: Ranking) -> str:
    """What the total weight of the models that hold a term is."""
    if ranking.scoring.is_bayesian:
        return "inclusion probability"
    return f"summed {weight_name(ranking)}"


def facts(ranking: Ranking) -> dict[str, str]:
    """The criterion, its priors or c-hat, and the numbers of observations and of models."""
    stated = {"Criterion": criterion_name(ranking)}
    if ranking.c_hat is not None:
        stated["Criterion"] += f", c-hat = {ranking.c_hat:.4g}"
    if ranking.scoring.method == "importance":
        stated["Criterion"] += ", by importance sampling"
    if ranking.scoring.is_bayesian:
        stated["Prior"] = ", ".join(_priors(ranking))
    stated["Observations"] = f"n = {format_number(ranking.space.n, 'count', 0)}"
    stated["Models weighed"] = f"{ranking.n_models:,}{_HOW.get(ranking.how, '')}"
    return stated


def subtitle(ranking: Ranking) -> str:
    """The criterion and the priors, for a plot."""
    models = f"{ranking.n_models:,} model{'s' * (ranking.n_models != 1)}"
    priors = _priors(ranking) if ranking.scoring.is_bayesian else []
    return "\n".join([f"{HEADERS[ranking.scoring.criterion].text}, {models}", *priors])


def _priors(ranking: Ranking) -> list[str]:
    given = isinstance(ranking.model_prior, Mapping)
    on_models = "given probabilities" if given else ranking.model_prior
    return [f"{ranking.scoring.parameter_prior} on parameters", f"{on_models} on models"]
