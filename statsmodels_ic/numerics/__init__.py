"""Newton's method, linear algebra and derivatives for log densities of many points at once."""

from .arrays import BLOCK_CELLS, LOG_2PI, Array, LogDensity, blocks, finite, row_runs, weighted_gram
from .expansions import Expansion, difference_steps, finite_expansion
from .linalg import cholesky, eigen, invert_root, log_determinant, positive_definite, solve
from .newton import maximise_numerically, newton_step

__all__ = [
    "BLOCK_CELLS",
    "LOG_2PI",
    "Array",
    "Expansion",
    "LogDensity",
    "blocks",
    "cholesky",
    "difference_steps",
    "eigen",
    "finite",
    "finite_expansion",
    "invert_root",
    "log_determinant",
    "maximise_numerically",
    "newton_step",
    "positive_definite",
    "row_runs",
    "solve",
    "weighted_gram",
]
