"""The weights of one set of models under other criteria, priors and values of c-hat."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..errors import ICError
from ..information import CRITERIA, QUASI_CRITERIA
from ..priors import ZellnerSiow
from .ranking import Ranking
from .scoring import Scoring

PRIOR_SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)
C_HAT_SCALES = (0.5, 0.75, 1.0, 1.5, 2.0)


def sensitivity(
    ranking: Ranking, among: pd.Index | None = None, of: str = "weights"
) -> pd.DataFrame:
    """See `Comparison.sensitivity`. Weights `among` a few models alone need no new search."""
    if of not in ("weights", "inclusion"):
        raise ICError(f"of must be 'weights' or 'inclusion', not {of!r}.")
    index = ranking.weights().index if among is None else among
    if of == "inclusion":
        index = ranking.sorted_inclusion().index
    scoring = replace(ranking.scoring, model_prior=ranking.model_prior, keeps_model_prior=True)
    criteria = QUASI_CRITERIA if scoring.criterion in QUASI_CRITERIA else [*CRITERIA, "bic_laplace"]
    scaled = {} if ranking.criterion.units else _scaled(scoring, ranking.c_hat)
    scorings = {name: replace(scoring, criterion=name) for name in criteria}
    scorings |= {label: varied for label, (_, varied) in scaled.items()}
    columns, notes, rankings = {}, {}, [(scoring, ranking)]
    for label, varied in scorings.items():
        try:
            if (other := next((r for s, r in rankings if s == varied), None)) is None:
                rankings.insert(0, (varied, other := ranking.rescored(varied)))
            if of == "inclusion":
                columns[label] = other.inclusion_beside(r for _, r in rankings)[index].to_numpy()
            elif among is None:
                columns[label] = np.exp(other.final_log_shares(other.find(list(index))))
            else:
                columns[label] = softmax(other.log_odds(other.find(list(index))))
        except ICError as error:
            columns[label], notes[label] = np.full(len(index), np.nan), str(error)
    table = pd.DataFrame(columns, index=index)
    table.attrs = {"scales": {label: scale for label, (scale, _) in scaled.items()}, "notes": notes}
    return table


def _scaled(scoring: Scoring, c_hat: float | None) -> dict[str, tuple[float, Scoring]]:
    """By column label: the factor on the prior's scale or on c-hat, and its scoring."""
    if c_hat is not None:
        return {
            f"c_hat={c_hat * scale:.4g}": (scale, replace(scoring, c_hat=c_hat * scale))
            for scale in C_HAT_SCALES
        }
    base = scoring.parameter_prior if scoring.parameter_prior.scaled(2.0) else ZellnerSiow()
    priors = {scale: base.scaled(scale) for scale in PRIOR_SCALES}
    distinct = len(set(map(str, priors.values()))) == len(priors)  # a matrix prints as its shape
    return {
        str(prior) if distinct else f"{base} x {scale:g}": (
            scale,
            replace(scoring, criterion="bic_laplace", prior=prior),
        )
        for scale, prior in priors.items()
    }
