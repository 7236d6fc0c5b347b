"""Keep the names in a user's adapter apart from the package's own.

The package's adapters have many members that the manual does not list, such as `data` and
`predict`. A user's subclass may give those names any meaning, because the package reads it only
through a second adapter, which takes the documented members from it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from statsmodels.genmod.families.links import Link

PACKAGE = __name__.partition(".")[0]
ATTRIBUTES = ("results", "model", "models", "measure")
MEMBERS = (
    *("llf", "k", "n", "notes", "quasi", "pearson_chi2", "check", "sample", "source"),
    *("likelihood", "design", "recipe", "refit"),
)
OPTIONAL: dict[str, Any] = {
    "param_names": list | tuple,
    "meaning": str,
    "mean_link": Link,
    "mean_response": Callable,
    "known_options": tuple | list,
}
"""Members that count only if they have this type. Otherwise the name is the user's own."""


class _Default:
    """A property that an attribute of the instance can hide."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.compute(instance)


def is_builtin(cls: type) -> bool:
    """Whether a class is the package's own."""
    return cls.__module__.partition(".")[0] == PACKAGE


def allow_attributes(cls: type) -> None:
    """Let the instances of a subclass set attributes whose names the package has as properties."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property) and not _defines(cls, name):
            setattr(cls, name, _Default(member.__get__))


@cache
def isolated(cls: Any) -> Any:
    """The adapter class through which the package reads a user's."""
    base: Any = next(filter(is_builtin, cls.__mro__))
    if base is cls:
        return cls

    def __init__(self: Any, fit: Any) -> None:
        base.__init__(self, fit)
        self.original = original = cls(fit)
        names = [*ATTRIBUTES, *(name for name in MEMBERS if name in vars(original))]
        vars(self).update({n: getattr(original, n) for n in names if hasattr(original, n)})
        for name, kind in OPTIONAL.items():
            is_given = name in vars(original) or _defines(cls, name)
            if is_given and isinstance(value := getattr(original, name), kind):
                vars(self)[name] = value

    members = {n: _Default(attrgetter(f"original.{n}")) for n in MEMBERS if _defines(cls, n)}
    own = {"__init__": __init__, "__module__": __name__, "accepts": cls.accepts}
    reader = type(cls.__name__, (base,), members | own)
    allow_attributes(reader)
    return reader


def _defines(cls: type, name: str) -> bool:
    """Whether a member is written outside the package."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    return not (is_builtin(owner) or isinstance(vars(owner)[name], _Default))
