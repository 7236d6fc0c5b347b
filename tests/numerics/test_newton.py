"""Newton's method, on functions whose maxima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from statsmodels_ic.flags import FitFlag
from statsmodels_ic.likelihoods.maximum import flat_directions, is_flat
from statsmodels_ic.numerics import Expansion
from statsmodels_ic.numerics.newton import (
    Optimum,
    best_optimum,
    maximise,
    maximise_batch,
    newton_step,
)

rng = np.random.default_rng(0)


def rosenbrock(point):
    return Expansion(-optimize.rosen(point), -optimize.rosen_der(point), optimize.rosen_hess(point))


@pytest.mark.parametrize("density", [None, lambda points: -optimize.rosen(points.T)])
def test_it_follows_a_curved_valley_that_is_not_concave(density):
    start = np.array([-1.2, 2.0])
    optimum = maximise(density, rosenbrock, start, tolerance=1e-14)
    assert optimum.converged
    assert_allclose(optimum.point, 1, atol=1e-5)
    assert_allclose(start, [-1.2, 2.0])
    assert maximise(density, rosenbrock, start, max_steps=2).flags == FitFlag.UNCONVERGED


@pytest.mark.parametrize("with_density", [False, True])
def test_each_member_of_a_batch_finds_its_own_maximum(with_density):
    modes = rng.uniform(0.1, 5, (40, 3))

    def expand(points, members):  # a gamma kernel, whose full steps often leave the support
        with np.errstate(invalid="ignore"):
            values = np.sum(modes[members] * np.log(points) - points, axis=1)
        bends = (modes[members] / points**2)[:, None] * np.eye(3)
        return Expansion(values, modes[members] / points - 1, bends)

    starts = np.full((40, 3), 4.0)
    starts[7] = -1
    density = (lambda *args: expand(*args).value) if with_density else None
    optimum = maximise_batch(density, expand, starts, tolerance=1e-13)
    assert_allclose(optimum.converged, np.arange(40) != 7)
    assert_allclose(optimum.point[optimum.converged], modes[optimum.converged], rtol=1e-5)


def test_a_stack_of_steps_leads_upwards_and_is_exact_where_concave():
    roots, gradients = rng.normal(size=(30, 4, 6)), rng.normal(size=(30, 4))
    curvatures = roots @ roots.swapaxes(1, 2)
    curvatures[0] *= -1
    steps, gains = newton_step(Expansion(np.zeros(30), gradients, curvatures))
    assert_allclose(steps[1:], np.linalg.solve(curvatures, gradients[..., None])[1:, :, 0])
    assert (gains > 0).all()


def test_of_two_maxima_about_level_one_that_has_converged_is_preferred():
    def at(value, flags=0):
        return Optimum(np.zeros(1), Expansion(value, np.zeros(1), np.eye(1)), FitFlag(flags))

    stalled = at(-1.0, FitFlag.UNCONVERGED)
    assert best_optimum(stalled, at(-5.0)) is stalled
    assert best_optimum(at(np.nan), stalled) is stalled
    assert best_optimum(stalled, at(-1.0005)).value == -1.0005


def test_flat_directions_are_those_without_curvature():
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    flat, curved = (axes * [least, 20, 300] @ axes.T for least in (1e-8, 0.05))
    assert is_flat(np.array([flat, curved]), 500).tolist() == [True, False]
    assert_allclose(np.abs(flat_directions(flat, 500).T @ axes), [[1, 0, 0]], atol=1e-9)
    assert flat_directions(curved, 500).shape == (3, 0)


def test_eager_steps_reach_a_supremum_at_infinity_in_a_few():
    def expand(points, _):
        tail, other = np.exp(-points[:, 0]), points[:, 1] - 3
        curvature = np.eye(2) * np.column_stack([tail, np.ones(len(tail))])[:, None]
        return Expansion(-tail - other**2 / 2, np.column_stack([tail, -other]), curvature)

    def solve(eager):
        start, density = np.zeros((1, 2)), lambda *arguments: expand(*arguments).value
        return maximise_batch(density, expand, start, max_steps=10, eager=eager).take(0)

    assert solve(True).converged and not solve(False).converged
    assert solve(True).value == pytest.approx(0, abs=1e-8)
