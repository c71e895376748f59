"""Other ways to choose between two actions from a log and a trial. Each returns the effect that it predicts."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV

from benchmarks.decision_problems import Array, Drawn


def _parts(frame: pd.DataFrame) -> tuple[Array, Array, Array]:
    return frame.filter(like="obs_").to_numpy(), frame["action"].to_numpy(), frame["reward"].to_numpy()


def _regression(x: Array, y: Array) -> Callable[[Array], Array]:
    line = RidgeCV(np.geomspace(0.1, 1e5, 13)).fit(x, y)
    trees = LGBMRegressor(
        n_estimators=100, learning_rate=0.05, num_leaves=8, min_child_samples=50, n_jobs=1, verbose=-1
    )
    trees.fit(x, y - line.predict(x))
    return lambda new: line.predict(new) + trees.booster_.predict(new)


def kallus(data: Drawn) -> Array:
    """Kallus, Puli and Shalit (2018): the log's effect, plus a linear correction from the trial.

    The trial's outcomes are centred on the log's prediction, and the correction is a lasso. Both help it.
    """
    (x, action, y), (trial, given, seen), fresh = _parts(data.log), _parts(data.trial), data.fresh.to_numpy()
    untreated, treated = (_regression(x[action == arm], y[action == arm]) for arm in (0, 1))
    signal = (4 * given - 2) * (seen - (treated(trial) + untreated(trial)) / 2)
    correction = LassoCV(cv=5).fit(trial, signal - (treated(trial) - untreated(trial)))
    return treated(fresh) - untreated(fresh) + correction.predict(fresh)


def econml(data: Drawn) -> dict[str, Array]:
    """DRLearner and CausalForestDML take no confounded log, so each is tried on the trial and on both files pooled."""
    from econml.dml import CausalForestDML
    from econml.dr import DRLearner

    found = {}
    for name, frame in (("trial", data.trial), ("pooled", pd.concat([data.log, data.trial]))):
        x, action, y = _parts(frame)
        chances = LogisticRegression(C=0.01 if name == "trial" else 1)
        trees = LGBMRegressor(n_estimators=100, num_leaves=8, n_jobs=1, verbose=-1)
        outcome = LassoCV(cv=3) if name == "trial" else trees
        learners = {
            "DRLearner": DRLearner(
                model_propensity=chances, model_regression=outcome, model_final=LassoCV(cv=5), random_state=0
            ),
            "CausalForestDML": CausalForestDML(
                model_y=outcome, model_t=chances, discrete_treatment=True, min_samples_leaf=10, n_jobs=1, random_state=0
            ),
        }
        with warnings.catch_warnings(action="ignore"):
            found |= {
                f"{kind}, {name}": it.fit(y, action, X=x).effect(data.fresh.to_numpy()) for kind, it in learners.items()
            }
    return found
