"""Sub-models as subspaces of the working parameters of the full model's likelihood."""

from __future__ import annotations

import numpy as np

from ..adapters.core.base import Adapter
from ..data.formula import Design
from ..errors import UnsupportedModelError, not_at_maximum
from ..likelihoods.base import Likelihood
from ..numerics import TINY, Array
from ..numerics.tolerances import ALONG_AXIS, HELD_CONSTANT, NEARLY_DEPENDENT
from .columns import INTERCEPT, UNSEARCHED, Coding, Columns, held_by
from .term_set import TermSet


def find_equations(adapter: Adapter, likelihood: Likelihood, design: Design) -> Array | None:
    """Where the design's columns enter a likelihood; None if that cannot be told.

    Each row is a linear predictor, such as that of one category of a multinomial model. It has the
    place of each column's coefficient among those of all the likelihood's regressions, or -1.
    """
    names = list(likelihood.coefficients.names)
    for block, _ in likelihood.block_slices:
        names += block.coefficients.names if block.coefficients else ()
    if names == design.names:
        return np.arange(len(names))[None]
    try:
        own_names, groups = adapter.posterior_names, adapter.param_groups()
    except UnsupportedModelError:
        return None
    places, width = {name: place for place, name in enumerate(names)}, len(design.names)
    equations: dict[tuple[str, str], Array] = {}
    for group in (group for group in groups if group.matrix is None):
        for column, own in zip(group.term.columns, group.places, strict=False):
            if own_names[own] not in places:
                return None
            equation = equations.setdefault((group.part, group.lag), np.full(width, -1))
            equation[column] = places[own_names[own]]
    table = np.array(list(equations.values()), dtype=int).reshape(len(equations), width)
    return table if len(places) == len(names) and (table >= 0).any(axis=0).all() else None


class Subspaces:
    """Coordinates of which each sub-model holds some, and sets the others to zero.

    They are the shared coefficients, the other main ones, those of any second regression, and the
    rest of the parameters.

    Parameters
    ----------
    equations : ndarray
        From `find_equations`.
    projected : ndarray
        The kept terms that count as shared.

    Attributes
    ----------
    basis : ndarray
        Maps these coordinates to the likelihood's working parameters.
    names : list of str
        The likelihood's, with any redundant coefficients of a second regression.
    owner, user_owner : ndarray
        The free term of each coordinate, and of each of the `names`; -1 if every model holds it.
    shared, coefficients : int
        How many coordinates are shared coefficients, and how many are main coefficients at all.
    to_user : ndarray
        Maps coordinates to the names, where those are linear in them.
    is_linear, is_flat : ndarray
        Which names it gives, and which are shared coefficients.
    is_recoded : bool
        Whether the names mean something else in some sub-model.
    is_sliced : bool
        Whether they do not, and are just those of the likelihood.
    is_regular : bool
        Whether no model has columns that depend on each other, or nearly do.
    hides_constant : bool
        Whether the shared columns lack an intercept that some sub-model spans.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        equations: Array,
        design: Design,
        coding: Coding,
        term_set: TermSet,
        projected: Array,
    ) -> None:
        main, self.may_be_collinear = likelihood.coefficients, not coding.overlaps
        matrix, others, self.names, self.is_linear = _regressions(likelihood)
        count, self._from_user = matrix.shape[1], matrix
        matrix, terms, sizes = _assign_terms(
            likelihood, matrix, equations, design, coding, term_set
        )
        self.columns = columns = Columns(matrix, terms, term_set, projected, sizes=sizes)

        is_second = np.count_nonzero(matrix[main.size :], axis=0) > 0
        order = np.argsort(is_second[columns.source], kind="stable")
        self.shared, self._places = columns.shared, columns.shared + np.argsort(order)
        linear = self.shared + len(order)
        self.coefficients = linear - int(is_second[columns.source].sum())
        self.owner = np.full(linear + others.shape[1], -1)
        self.owner[self._places] = columns.owner
        to_user = columns.to_user[:, np.append(np.arange(self.shared), self.shared + order)]
        to_user[is_second, : self.coefficients] = to_user[~is_second, self.coefficients :] = 0.0
        self.basis = np.concatenate([matrix @ to_user, others], axis=1)

        self.to_user = np.zeros((len(self.is_linear), len(self.owner)))
        self.to_user[self.is_linear, :linear] = to_user[:count]
        self.user_owner = np.full(len(self.to_user), -1)
        self.user_owner[self.is_linear] = columns.user_owner[:count]
        self.is_flat = np.bincount(columns.common, minlength=len(self.to_user)) > 0
        self.is_recoded = bool(coding.extra.size)
        self.is_sliced = not self.is_recoded and self.names == list(likelihood.names)
        self.is_regular = columns.least >= NEARLY_DEPENDENT
        spanned = np.sum(self.basis[: main.intercepts, : self.shared] ** 2, axis=1)
        self.hides_constant = bool((spanned < 1 - HELD_CONSTANT).any())
        self.always = self.independent(np.zeros((1, len(term_set.free)), dtype=bool))[0]

    def independent(self, models: Array) -> Array:
        """Each model's coordinates, less dependent ones."""
        held = held_by(models, self.owner)
        if self.columns.tolerance and not self.is_regular:
            held[:, self._places] = self.columns.independent(held[:, self._places])[0]
        return held

    def nearly_dependent(self, held: Array, limit: float = NEARLY_DEPENDENT) -> Array:
        """Which models have a unit column of which the others leave less than `limit`."""
        if self.is_regular or self.columns.least >= limit:
            return np.zeros(len(held), dtype=bool)
        return self.columns.independent(held[:, self._places])[1] < limit

    def orthonormal(self, index: Array) -> tuple[Array, Array]:
        """Q and R of each model's columns of the `basis`. `index` has the models first."""
        return np.linalg.qr(self.basis.T[index].swapaxes(1, 2))

    def is_collinear(self, models: Array, k: Array) -> Array:
        """Which models have more columns than their `k` parameters account for."""
        count = held_by(models, self.owner).sum(axis=1) + self.columns.redundant
        return (k < count) & self.may_be_collinear

    def params(
        self, likelihood: Likelihood, points: Array, index: Array, errors: Array | None = None
    ) -> tuple[Array, Array]:
        """The `names` at `points`, and their slopes in each model's coordinates.

        `index` is a `stacks.padded_index` with the models first. Given the coordinates' posterior
        standard `errors`, both are means over the posterior, to second order.
        """
        params = points @ self.to_user.T
        slopes = np.vstack([self.to_user.T, np.zeros(len(self.to_user))]).take(index, axis=0)
        if self.is_linear.all():
            return params, slopes
        blocks = [where for block, where in likelihood.block_slices if not block.coefficients]
        places = np.r_[tuple(blocks)] - len(self.basis)  # from the end of the names
        is_other = ~self.is_linear
        params[:, is_other] = here = likelihood.params(working := points @ self.basis.T)[:, places]
        for place in range(self.shared + len(self._places), len(self.owner)):
            step = 1e-5 if errors is None else np.maximum(errors[:, place, None], 1e-5)
            move = step * self.basis[:, place]
            up, down = (likelihood.params(working + x)[:, places] for x in (move, -move))
            slopes[index == place] = (up - down) / (2 * step) @ np.eye(len(is_other))[is_other]
            params[:, is_other] += (up + down) / 2 - here
        return params, slopes

    def coordinates(self, full: Likelihood, own: Likelihood, names: Array, held: Array) -> Array:
        """The maximum of a sub-model's `own` likelihood, which has these `names` of the `full`."""
        main, names = full.coefficients, names[: len(full.coefficients.names)]
        params, others = np.split(own.optimum.point, [own.coefficients.size])
        if main.size + len(others) != len(self.basis):
            raise not_at_maximum()
        params = (own.coefficients.to_user @ params)[: names.sum()]
        return self.nearest(np.append(main.from_user[:, names] @ params, others), held)

    def from_own_fit(self, model: Array) -> Array:
        """Maps the names from a model's own fit, whose collinear columns may share otherwise."""
        matrix, linear = np.eye(len(self.is_linear)), np.ix_(self.is_linear, self.is_linear)
        if not self.is_regular or self.columns.redundant:
            held = self.independent(model[None])[0]
            own = np.linalg.lstsq(self.basis[:, held], self._from_user, rcond=None)[0]
            matrix[linear] = self.to_user[self.is_linear][:, held] @ own
        return matrix

    def nearest(self, working: Array, held: Array) -> Array:
        """The point of one model that is nearest to a `working` point of the likelihood."""
        point = np.zeros(len(held))
        point[held] = np.linalg.lstsq(self.basis[:, held], working, rcond=None)[0]
        return point


def _regressions(likelihood: Likelihood) -> tuple[Array, Array, list[str], Array]:
    """As columns, the working directions of all the coefficients, and of the other parameters.

    Then all their names, and which of them are those of coefficients.
    """
    main = likelihood.coefficients
    axes = np.eye(main.size + sum(len(block.names) for block, _ in likelihood.block_slices))
    matrix, others = np.zeros((len(axes), len(main.names))), axes[:, :0]
    matrix[: main.size], is_linear = main.from_user, [True] * len(names := list(main.names))
    for block, where in likelihood.block_slices:
        if second := block.coefficients:
            matrix = np.hstack([matrix, axes[:, where] @ second.from_user])
        else:
            others = np.hstack([others, axes[:, where]])
        names += second.names if second and len(second.names) > len(block.names) else block.names
        is_linear += [bool(second)] * (len(names) - len(is_linear))
    return matrix, others, names, np.array(is_linear, dtype=bool)


def _assign_terms(
    likelihood: Likelihood,
    matrix: Array,
    equations: Array,
    design: Design,
    coding: Coding,
    term_set: TermSet,
) -> tuple[Array, Array, Array]:
    """The `matrix` with the coding's extra columns; and their `terms` and `sizes` for `Columns`."""
    main, count, lengths = likelihood.coefficients, matrix.shape[1], np.linalg.norm(matrix, axis=0)
    is_level = np.linalg.norm(matrix[main.intercepts :], axis=0) < ALONG_AXIS * lengths
    terms, rounding = np.where(is_level, INTERCEPT, UNSEARCHED), np.zeros(count)
    sizes = np.sqrt(np.einsum("nk,nk->k", design.matrix, design.matrix, dtype=float)) + TINY
    for places in equations:
        own = places[columns := np.flatnonzero(places >= 0)]
        terms[own] = coding.terms[columns]
        # A column that the likelihood ignores, as it may within groups, leaves only rounding.
        rounding[own] = sizes[columns] * np.max(lengths[own] / sizes[columns], initial=0.0)
        if coding.extra.size:
            matrix = np.hstack([matrix, matrix[:, own] @ coding.extra[columns]])
            terms = np.append(terms, coding.terms[len(places) :])
            rounding = np.pad(rounding, (0, len(terms) - len(rounding)))
    for place in range(term_set.main_count, len(term_set.terms)):  # those of a second regression
        terms[np.add(term_set.terms[place].columns, len(main.names) - term_set.width)] = place
    # Only main coefficients can be shared: they alone may have a flat prior.
    is_kept = (terms == INTERCEPT) | np.append(term_set.kept, [False] * 3)[terms]
    terms[is_kept & matrix[main.size :].any(axis=0)] = UNSEARCHED
    return matrix, terms, rounding
