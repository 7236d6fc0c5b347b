"""Linear mixed models."""

from . import adapter

__all__ = ["adapter"]
