"""The attributes and methods that fitted results gain, and their installation.

The code behind them is imported on first use, so that importing the plugin costs almost nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from statsmodels.base.wrapper import ResultsWrapper

from . import information, registry
from .errors import DegenerateFitError, ICError, UnsupportedModelError
from .registry import ROOTS, adapter_for, unwrap

if TYPE_CHECKING:
    from .adapters.core.base import Adapter
    from .api.comparison import Comparison
    from .bayes.record import Evidence
    from .priors import Prior


class computed:
    """A read-only attribute that never hides one that the instance sets for itself.

    An `AttributeError` that is not one of our refusals is a bug. It is raised as a
    `RuntimeError`, so that `hasattr` cannot take it for a missing attribute.
    """

    def __init__(self, compute: Callable[[Any], float]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        try:
            return self.compute(instance)
        except (UnsupportedModelError, DegenerateFitError):
            raise
        except ICError as error:
            raise DegenerateFitError(str(error)) from error
        except AttributeError as error:
            raise RuntimeError(f"Computing {self.compute.__name__} failed: {error}") from error


class CriteriaMixin:
    """The small-sample AIC."""

    @computed
    def aicc(self) -> float:
        """AIC with the small-sample correction; lower is better.

        The scale counts as a parameter, as in R. The value is +inf where ``n <= k + 1``.
        """
        from .bayes.evidence import full_facts

        facts = full_facts(adapter := adapter_for(self))
        return float(information.aicc(facts.llf, facts.k, facts.n, adapter.responses))


class EvidenceMixin:
    """The marginal likelihood."""

    @computed
    def log_evidence(self) -> float:
        """The log marginal likelihood under the default prior; higher is better."""
        return _log_evidence(self)

    @computed
    def bic_laplace(self) -> float:
        """``-2 * log_evidence``, on the scale of BIC; lower is better."""
        return -2 * _log_evidence(self)

    def evidence(
        self, prior: Prior | None = None, method: str = "laplace", seed: int = 0
    ) -> Evidence:
        """Compute the log marginal likelihood with its terms. See `statsmodels_ic.evidence`."""
        from .bayes.evidence import evidence

        return evidence(self, prior, method, seed)


class CompareMixin:
    """Ranking against other models."""

    def compare(self, *others: Any, **options: Any) -> Comparison:
        """Rank this fit against other fits, formulas, or updates such as ``". ~ . - x"``.

        See `statsmodels_ic.compare` for the options.
        """
        from .api.compare import compare

        return compare(self, *others, **options)


class _OnWrapper:
    """Binds a method to statsmodels' pandas wrapper, so that it sees the user's own object."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is None:
            return self.method
        inner = getattr(unwrap(wrapper), self.method.__name__)
        ours = getattr(inner, "__func__", None) is self.method
        return self.method.__get__(wrapper) if ours else inner


MEMBERS = {
    name: member
    for mixin in (CriteriaMixin, EvidenceMixin, CompareMixin)
    for name, member in vars(mixin).items()
    if not name.startswith("_")
}
_attached: list[tuple[type, str]] = []


def install() -> None:
    """Attach the attributes to every results class. Importing the package does this.

    A class that has an attribute of the same name keeps its own. Calling twice is harmless.
    """
    for cls in (*ROOTS, *registry.ADAPTERS):
        for name, member in MEMBERS.items():
            _attach(cls, name, member)
    _attach(ResultsWrapper, "compare", _OnWrapper(CompareMixin.compare))


def uninstall() -> None:
    """Remove all that `install` attached. The functions of this package keep working."""
    while _attached:
        delattr(*_attached.pop())


def register(results_class: type, adapter: type[Adapter]) -> None:
    """Support another results class.

    Parameters
    ----------
    results_class : type
        The exact class of the results; its subclasses are not covered.
    adapter : type
        A subclass of `Adapter`. It is tried before any earlier adapter for the same class.
    """
    from .adapters.core.base import Adapter
    from .adapters.core.extension import isolated

    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)):
        raise ICError(f"The adapter must be a subclass of statsmodels_ic.Adapter, not {adapter!r}.")
    if not isinstance(results_class, type) or issubclass(results_class, ResultsWrapper):
        raise ICError(
            f"{results_class!r} is not a results class. For a wrapped fit, pass type(fit._results)."
        )
    registry.load_adapters()  # first, so that the new adapter is tried before them
    registry.adapts(results_class)(isolated(adapter))  # type: ignore[arg-type]
    if _attached:
        install()


def _log_evidence(fit: Any) -> float:
    from .bayes.evidence import evidence_terms

    return float(evidence_terms(adapter_for(fit)).log_evidence)


def _attach(cls: type, name: str, member: Any) -> None:
    if not any(name in vars(base) for base in cls.__mro__):
        setattr(cls, name, member)
        _attached.append((cls, name))
