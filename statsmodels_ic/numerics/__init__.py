"""Newton's method, linear algebra and derivatives for log densities of many points at once."""

# ruff: noqa: F401
from .arrays import (
    BLOCK_CELLS,
    LOG_2PI,
    TINY,
    Array,
    LogDensity,
    blocks,
    finite,
    normal_log_density,
    row_runs,
    weighted_gram,
)
from .expansions import Expansion, central_slopes, difference_steps, finite_expansion
from .linalg import cholesky, eigen, invert_root, log_determinant, positive_definite, solve
from .newton import maximise_numerically, newton_step
