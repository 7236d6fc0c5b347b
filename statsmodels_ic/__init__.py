"""AICc, Laplace evidence, model search and averaging for statsmodels fits.

Importing the package gives every fitted result ``aicc``, ``bic_laplace``, ``log_evidence``,
``evidence()`` and ``compare()``.
"""

from . import priors
from .adapters.core.base import Adapter
from .adapters.core.function import FunctionLikelihood
from .adapters.core.refit import Recipe
from .adapters.core.sample import Sample
from .adapters.generic.adapter import GenericAdapter
from .bayes.evidence import evidence
from .bayes.record import Evidence
from .errors import (
    DegenerateFitError,
    ICError,
    ICWarning,
    NotComparableError,
    UnknownNameError,
    UnsupportedModelError,
)
from .mixins import install, register, uninstall
from .report.summary import Summary
from .selection.averaging import Average
from .selection.compare import compare
from .selection.comparison import Comparison
from .selection.criteria import criteria
from .subsets.search import search

__all__ = [
    "Adapter",
    "Average",
    "Comparison",
    "DegenerateFitError",
    "Evidence",
    "FunctionLikelihood",
    "GenericAdapter",
    "ICError",
    "ICWarning",
    "NotComparableError",
    "Recipe",
    "Sample",
    "Summary",
    "UnknownNameError",
    "UnsupportedModelError",
    "compare",
    "criteria",
    "evidence",
    "install",
    "priors",
    "register",
    "search",
    "uninstall",
]

install()
