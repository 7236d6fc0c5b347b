"""The errors and the warning that this package raises."""

import math


class ICError(ValueError):
    """Base of every error raised here. The message names the cause and the way out."""


class NotComparableError(ICError):
    """The models are not likelihoods of the same observations."""


class UnsupportedModelError(ICError, AttributeError):
    """The model has no likelihood, or none known here, that gives the value asked for.

    Also an `AttributeError`, so that `hasattr` and `inspect.getmembers` keep working.
    """


class DegenerateFitError(ICError, AttributeError):
    """The fit cannot be scored: it is exact, unconverged, stripped of its data or the like.

    Also an `AttributeError`, so that `hasattr` and `inspect.getmembers` keep working.
    """


class WorkLimitError(DegenerateFitError):
    """A value that nobody asked for would take too much work."""


class UnknownNameError(ICError, KeyError):
    """No model, term or parameter has the given name."""

    __str__ = ValueError.__str__  # KeyError would print the message in quotes


class ICWarning(UserWarning):
    """Rows were dropped, or a model was given no weight."""


def not_at_maximum(llf_gap: float | None = None) -> DegenerateFitError:
    """The error for a fit that stopped short of its maximum."""
    known = llf_gap is not None and math.isfinite(llf_gap)
    gap = f" (its log-likelihood is {llf_gap:.3g} too low)" if known else ""
    return DegenerateFitError(
        f"The fit did not converge to its maximum{gap}, or its data were changed afterwards. "
        "Refit it, with a larger maxiter or another method if needed."
    )


def exact_fit() -> DegenerateFitError:
    """The error for a fit that leaves no residual variance."""
    return DegenerateFitError(
        "The fit is exact: with no residual variance its likelihood is unbounded, so it is "
        "degenerate. Remove any predictor that restates the response, or use fewer terms."
    )
