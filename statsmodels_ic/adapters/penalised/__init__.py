"""Penalised and constrained fits."""

from . import constrained, elastic_net, l1, smooth

__all__ = ["constrained", "elastic_net", "l1", "smooth"]
