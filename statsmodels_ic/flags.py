"""What can be amiss with a fit. Logic reads these flags, and never the text of a note."""

from enum import IntFlag


class FitFlag(IntFlag):
    """What can be amiss with a fit or a sub-model."""

    COLLINEAR = 1
    SEPARATED = 2
    FAILED = 4
    EXACT = 8
    NO_EVIDENCE = 16
