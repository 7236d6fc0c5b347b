"""What a fit records of its optimiser, and whether one that stopped short may be finished."""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np

from ..._compat import altered
from ...numerics.tolerances import LLF_TOLERANCE, SAME_RECORDED_LLF

LEAST_MAXITER = 35
"""The smallest default of ``maxiter`` in statsmodels."""


def llf_gap_notes(llf_gap: float) -> tuple[str, ...]:
    """The note for a fit that is scored above its own ``params``, if the gap matters."""
    if not llf_gap > LLF_TOLERANCE:
        return ()
    gap = f"{llf_gap:.3g}" if llf_gap < 1e6 else "far"
    return (f"llf is the maximum, which its params miss by {gap}",)


def claims_convergence(results: Any, unknown: bool = False) -> bool:
    """Whether the optimiser reported success, in every part of the model, or else `unknown`."""
    report = getattr(results, "mle_retvals", None) or {}
    claim = report.get("converged", getattr(results, "converged", unknown))  # as IRLS has it
    return claim is True or bool(np.all(claim))


def was_cut_short(results: Any) -> bool:
    """Whether the fit failed to converge in fewer iterations than its class allows by default."""
    if not hasattr(results, "mle_retvals") or claims_convergence(results):
        return False
    own = inspect.signature(results.model.fit).parameters.get("maxiter")
    default = own.default if own and isinstance(own.default, int) else LEAST_MAXITER
    return (getattr(results, "mle_settings", {}).get("maxiter") or 0) < default


def may_be_finished(results: Any) -> bool:
    """Whether a fit is below its maximum through no act of the user's.

    The user's acts are to cut the fit short and to edit its data afterwards.
    """
    has_report = hasattr(results, "mle_retvals")
    return has_report and not was_cut_short(results) and gives_recorded_llf(results)


def gives_recorded_llf(results: Any) -> bool:
    """Whether the data still give the value at which the optimiser ended, if it recorded one."""
    report, model = getattr(results, "mle_retvals", {}), results.model
    if "fopt" not in report or np.ndim(report.get("converged", True)):  # as for a hurdle's parts
        return True
    with np.errstate(all="ignore"):
        now = np.sum(altered(model).loglike(np.array(results.params)))
    then = -report["fopt"] * len(model.endog)
    is_same = math.isclose(now, then, rel_tol=SAME_RECORDED_LLF, abs_tol=LLF_TOLERANCE)
    return is_same or not math.isfinite(then)
