"""Read the form of a statsmodels link."""

from __future__ import annotations

from typing import Any

from statsmodels.genmod.families import links

from ..likelihoods.links import CAUCHY, LOGISTIC, MAXIMUM, MINIMUM, NORMAL, Link

_LATENT = {
    "logit": LOGISTIC,
    "probit": NORMAL,
    "cloglog": MINIMUM,
    "loglog": MAXIMUM,
    "cauchy": CAUCHY,
}


def link_name(link: Any) -> str:
    """The lower-case name of one of statsmodels' own links; empty for a user's subclass."""
    return type(link).__name__.lower() if type(link).__module__ == links.__name__ else ""


def read_link(link: Any) -> Link:
    """The link, with its power or its latent distribution if it is a standard one."""
    name = link_name(link)
    if name == "cdflink" and getattr(link.dbn, "name", "") == "norm":
        name = "probit"
    if name and isinstance(link, links.Power):
        return Link(link, float(link.power))
    return Link(link, 0.0 if name == "log" else None, _LATENT.get(name))
