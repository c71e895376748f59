"""The parts of the effects family, each against an answer from elsewhere."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import rayca
from rayca.core.formula import Formula
from rayca.core.types import Column
from rayca.methods.effects.model.forest import as_forest, boost
from rayca.methods.effects.model.regression import Sample, regress
from rayca.methods.effects.model.shrinkage import NORMAL, Horseshoe
from rayca.methods.effects.model.surface import Link, Surface

COLUMNS = Column("age"), Column("blood pressure"), Column("site", ("north", "south")), Column("stage", (1, 2, 4))
ROWS = np.array([[30, 120, 0, 2], [70, 150, 1, 0], [np.nan, 100, -1, 1]])


def test_a_forest_of_arrays_predicts_as_lightgbm_does():
    rng = np.random.default_rng(0)
    x, fresh = rng.standard_normal((2, 3000, 5)).astype(np.float32)
    data = lightgbm.Dataset(x, np.sin(2 * x[:, 0]) + x[:, 1] * (x[:, 2] > 0))
    trees = lightgbm.train({"num_leaves": 9, "num_threads": 1, "verbosity": -1}, data, 60)
    assert as_forest(trees)(fresh) == pytest.approx(trees.predict(fresh), abs=1e-5)


def test_trees_are_kept_only_where_they_predict():
    rng = np.random.default_rng(0)
    x, noise, held_out = rng.standard_normal((4000, 5)), rng.standard_normal(4000), rng.random(4000) < 0.2
    assert boost(x, noise, np.ones(4000), held_out) is None
    step = np.sign(x[:, 0])
    assert np.std(boost(x, step + noise, np.ones(4000), held_out)(x) - step) < 0.25


def test_normal_priors_give_the_ridge_posterior():
    rng = np.random.default_rng(0)
    x, y, typical = rng.standard_normal((30, 4)), rng.standard_normal(30), np.array([0.1, 1, 2, 5])
    mean, covariance = Horseshoe(typical, np.full(4, NORMAL)).posterior(x.T @ x, x.T @ y)
    assert covariance == pytest.approx(np.linalg.inv(x.T @ x + np.diag(typical**-2.0)))
    assert mean == pytest.approx(covariance @ x.T @ y)


@pytest.mark.parametrize("seen", [0.5, 2.0, 4.0, 8.0])
def test_one_horseshoe_coefficient_has_the_mean_that_sampling_its_prior_gives(seen):
    spreads = np.abs(np.random.default_rng(0).standard_cauchy((2, 400_000))).prod(axis=0)
    weights = np.exp(-0.5 * seen**2 / (1 + spreads**2)) / np.sqrt(1 + spreads**2)
    mean, _ = Horseshoe(np.ones(1), np.zeros(1, int)).posterior(np.eye(1), np.array([seen]), sweeps=30)
    assert mean[0] == pytest.approx(np.average(seen * spreads**2 / (1 + spreads**2), weights=weights), abs=0.05)


def test_with_many_rows_a_logistic_surface_is_the_maximum_likelihood_one():
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], (20_000, 2)).astype(np.float32)
    design = np.column_stack([np.ones(len(x)), x])
    y = 1.0 * (rng.random(len(x)) < special.expit(design @ [-3, 1, -0.5]))
    best = optimize.minimize(lambda b: np.mean(np.logaddexp(0, design @ b) - y * (design @ b)), np.zeros(3)).x
    surface = regress(Sample(x, np.zeros(len(x), int), y, np.ones(len(x)), y < 0), 1, Link.of(y, 0, 1))
    assert surface(x)[:, 0] == pytest.approx(special.expit(design @ best), rel=0.02)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age >= 65", [0, 1, np.nan]),
        ("18 <= Age < 65 and not `blood pressure` > 140", [1, 0, np.nan]),
        ("site == 'south' or stage > 3", [1, 1, np.nan]),
        ("stage not in (1, 2)", [1, 0, 0]),
        ("max(`blood pressure` - 110, 0) / 10", [1, 4, 0]),
    ],
)
def test_a_formula_means_what_it_says(text, expected):
    np.testing.assert_array_equal(Formula(text, COLUMNS)(ROWS), expected)


@given(
    st.recursive(
        st.sampled_from(["age", "2.0", "-3.5"]),
        lambda part: st.builds("({} {} {})".format, part, st.sampled_from(["+", "-", "*", "<", ">="]), part),
        max_leaves=8,
    )
)
def test_arithmetic_is_pythons(text):
    assert Formula(text, COLUMNS)(ROWS[:1])[0] == pytest.approx(1.0 * eval(text, {"age": 30.0}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agee > 3", 'Did you mean "age"'),
        ("age = 3", "cannot be read"),
        ("site == 'nort'", 'Did you mean "north"'),
        ("site > 1", "holds labels"),
        ("open('file')", "is not allowed"),
        ("age.real", "is not allowed"),
        ("-" * 500 + "age", "nested too deeply"),
        ("age + " * 500 + "1", "too long"),
    ],
)
def test_a_bad_formula_is_explained(text, message):
    with pytest.raises(rayca.InputError, match=message):
        Formula(text, COLUMNS)


@pytest.mark.parametrize("versus", [None, 0, 2])
def test_the_variance_of_a_surface_is_that_of_its_index_over_draws_of_the_coefficients(versus):
    rng = np.random.default_rng(0)
    terms, root = np.array([0, 1, 4, 0, 1, 2, 0]), rng.normal(size=(8, 8))
    features, extra, slopes = rng.normal(size=(5, 2)), rng.normal(size=(5, 3)), rng.random((5, 3))
    surface = Surface(Link("identity", 0, 1, -9, 9), terms, rng.normal(size=(3, 7)), np.zeros(8), root @ root.T)
    moves = np.array([replace(surface, mean=each).index(features, [extra]) * slopes for each in root.T])
    moves -= 0 if versus is None else moves[..., [versus]]
    assert surface.variance(features, slopes, [extra], versus) == pytest.approx((moves**2).sum(axis=0))
