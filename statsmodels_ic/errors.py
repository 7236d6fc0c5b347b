"""The errors and the warning that this package raises."""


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


class UnknownNameError(ICError, KeyError):
    """No model, term or parameter has the given name."""

    __str__ = ValueError.__str__  # KeyError would print the message in quotes


class ICWarning(UserWarning):
    """Rows were dropped, or a model was given no weight."""
