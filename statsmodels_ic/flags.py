"""What can be amiss with a fit. Logic reads these flags, and never the text of a note."""

from enum import IntFlag


class FitFlag(IntFlag):
    """What can be amiss with a fit or a sub-model."""

    COLLINEAR = 1
    SEPARATED = 2
    FAILED = 4
    EXACT = 8
    NO_EVIDENCE = 16
    UNCONVERGED = 32
    BOUNDARY = 64
    """A parameter other than a slope is at the edge of its range."""
    BELOW_MAXIMUM = 1024
    """The stored ``params`` are not the maximum at which the fit is scored."""
