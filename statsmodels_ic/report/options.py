"""Checks of the options that tables and plots share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import ICError, UnknownNameError


def require_top(top: Any, option: str = "top") -> None:
    """Raise `ICError` unless `top` is None or a number of rows."""
    if top is not None and not (is_whole(top) and top > 0):
        raise ICError(f"{option} must be a positive whole number or None, not {top!r}.")


def require_whole(name: str, value: Any, least: int) -> None:
    """Raise `ICError` unless the option `name` is a whole number, `least` or more."""
    if not (is_whole(value) and value >= least):
        raise ICError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def is_whole(value: Any) -> bool:
    """Whether it is an integer of any kind but a boolean."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def require_switches(**switches: Any) -> None:
    """Raise `ICError` unless each is True or False."""
    for name, value in switches.items():
        if not isinstance(value, bool | np.bool_):
            raise ICError(f"{name} must be True or False, not {value!r}.")


def known_names(names: Any, known: Collection[str], option: str, what: str) -> list[str]:
    """The user's choice of one or more among the `known` names, as a list."""
    if isinstance(names, Mapping):
        raise ICError(
            f"{option}= takes a list of the {what}s to show. To rename them, use labels=."
        )
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not names:
        raise ICError(f"{option}= is empty. Name at least one {what}, or leave the option out.")
    for name in names:
        if not (isinstance(name, str) and name in known):
            raise UnknownNameError(f"Unknown {what} {name!r}. Choose from {list(known)}.")
    return names
