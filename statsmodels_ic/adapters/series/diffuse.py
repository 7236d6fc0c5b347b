"""The diffuse start of a state-space model, whose end statsmodels finds by a fixed tolerance."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from ...errors import DegenerateFitError
from ...likelihoods.basis import standardise
from ...numerics import TINY, Array
from ...numerics.tolerances import IN_SPAN


def state_recoding(model: Any, is_differenced: bool) -> Array | None:
    """Maps a constant and the regressors to orthogonal ones, if their coefficients are states.

    That changes no density, and spares the filter their units and origins. A model whose series
    `is_differenced` before it begins has no level to take up a constant.
    """
    starts = {part.initialization_type for part, _ in start_blocks(model.ssm.initialization)}
    is_state = not getattr(model, "mle_regression", True) and model.k_exog
    if not is_state or getattr(model, "time_varying_regression", False) or "known" in starts:
        return None
    differences = getattr(model, "k_diff", 0) + getattr(model, "k_seasonal_diff", 0)
    level = int(getattr(model, "level", False) or differences * (not is_differenced) > 0)
    basis = standardise(np.column_stack([np.full(model.nobs, level), model.exog]))
    return np.pad(basis.to_user[:, level:], ((0, 0), (0, model.k_exog + level - basis.rank)))


def diffuse_effects(output: Any, loadings: Array) -> Array:
    """What a unit of each diffuse initial state adds to each row of a filter's one series.

    The `loadings` of the states have a column for each row, and may run past the filter's end.
    """
    states = np.eye(output.k_states)[:, output.initial_diffuse_state_cov.diagonal() > 0]
    effects, last = np.empty((loadings.shape[1], states.shape[1])), output.transition.shape[2] - 1
    for row, own in enumerate(loadings.T):
        effects[row], states = own @ states, output.transition[..., min(row, last)] @ states
    return effects


def diffuse_span(output: Any, observed: Array) -> Array:
    """Orthonormal columns for those effects on the `observed` rows."""
    if not output.nobs_diffuse or output.k_endog > 1:
        return np.empty((observed.sum(), 0))
    loadings = np.broadcast_to(output.design[0], (output.k_states, output.nobs))
    effects = diffuse_effects(output, loadings)[observed]
    return linalg.orth(effects / (np.linalg.norm(effects, axis=0) + TINY))


def require_settled(output: Any, settling: Array, observed: Array) -> None:
    """The rows that a filter found `settling` must be those whose effects no earlier ones span."""
    axes, settling = diffuse_span(output, observed), settling[observed]
    is_later = np.flatnonzero(settling) > np.arange(len(axes))[:, None]
    is_basis = np.linalg.matrix_rank(axes[settling]) == settling.sum() == axes.shape[1]
    if not is_basis or (abs(axes @ np.linalg.inv(axes[settling]))[is_later] > IN_SPAN).any():
        raise DegenerateFitError(
            "statsmodels' filter loses the start of these regressors' coefficients in rounding. "
            "Centre and scale the regressors."
        )


def start_blocks(initialization: Any, first: int = 0) -> Iterator[tuple[Any, int]]:
    """Each part of an initial state that has one type, with the position of its first state."""
    if initialization is None:
        return
    if initialization.initialization_type is not None:
        yield initialization, first
    for states, part in initialization.blocks.items():
        yield from start_blocks(part, first + states[0])
