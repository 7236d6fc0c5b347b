"""AICc, Laplace evidence, model search and averaging for statsmodels fits.

Importing the package gives every fitted result ``aicc``, ``bic_laplace``, ``log_evidence``,
``evidence()`` and ``compare()``.
"""

import importlib
from typing import TYPE_CHECKING

from . import priors
from .errors import (
    DegenerateFitError,
    ICError,
    ICWarning,
    NotComparableError,
    UnknownNameError,
    UnsupportedModelError,
)
from .mixins import install, register, uninstall

# The rest is imported on first use, which keeps the plugin's own import cheap.
_MODULES = {
    "GLMM": ".models.glmm",
    "GLMMResults": ".models.results",
    "GLMMResultsWrapper": ".models.results",  # for pickles
    "Adapter": ".adapters.core.base",
    "FunctionLikelihood": ".likelihoods.function",
    "Recipe": ".adapters.core.refit",
    "Design": ".data.formula",
    "Sample": ".data.sample",
    "GenericAdapter": ".adapters.generic",
    "evidence": ".bayes.evidence",
    "Evidence": ".bayes.record",
    "Summary": ".report.summary",
    "Average": ".averaging",
    "compare": ".api.compare",
    "Comparison": ".api.comparison",
    "criteria": ".api.single",
    "cross_validate": ".api.single",
    "search": ".api.search",
    "search_orders": ".api.search",
    "load": ".api.comparison",
}

if TYPE_CHECKING:
    from .adapters.core.base import Adapter
    from .adapters.core.refit import Recipe
    from .adapters.generic import GenericAdapter
    from .api.compare import compare
    from .api.comparison import Comparison, load
    from .api.search import search, search_orders
    from .api.single import criteria, cross_validate
    from .averaging import Average
    from .bayes.evidence import evidence
    from .bayes.record import Evidence
    from .data.formula import Design
    from .data.sample import Sample
    from .likelihoods.function import FunctionLikelihood
    from .models.glmm import GLMM
    from .models.results import GLMMResults
    from .report.summary import Summary
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "GLMM",
    "Adapter",
    "Average",
    "Comparison",
    "DegenerateFitError",
    "Design",
    "Evidence",
    "FunctionLikelihood",
    "GLMMResults",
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
    "cross_validate",
    "evidence",
    "install",
    "load",
    "priors",
    "register",
    "search",
    "search_orders",
    "uninstall",
]

install()
