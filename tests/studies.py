"""Made-up studies with known answers, for the tests of what a fit must answer or refuse."""

import numpy as np
import pandas as pd
import pytest

import rayca

POMDP = "discount: 0.5\nstates: 1\nactions: 1\nobservations: 1\nT: * identity\nO: * uniform\nR: *:*:*:* 1\n"


def study(treated, reward, **columns):
    return pd.DataFrame({**columns, "action": np.where(treated, "drug", "placebo"), "reward": reward})


def trial(count=600, seed=0, effect=0.0):
    rng = np.random.default_rng(seed)
    treated = rng.random(count) < 0.5
    return study(treated, effect * treated + rng.normal(size=count))


def is_drug(frame):
    return (frame["action"] == "drug").to_numpy()


def by_group(count, groups, seed=0, effect=0.0):
    """Groups that do better get the drug more often. Return each row's group, and the study."""
    rng = np.random.default_rng(seed)
    group, good = rng.integers(groups, size=count), rng.permutation(groups) % 2
    treated = rng.random(count) < 0.2 + 0.6 * good[group]
    return group, study(treated, effect * treated + good[group] + rng.normal(size=count))


def episodes(count, steps):
    return pd.DataFrame({"episode": np.arange(count * steps) // steps, "t": np.arange(count * steps) % steps})


def refused(message, log=None, trial=None, **flags):
    """`check` and `fit` share one review, so both must stop."""
    for command in (rayca.check, rayca.fit):
        with pytest.raises(rayca.InputError, match=message):
            command(log, trial, **flags)


def holds(value, truth):
    return value["low"] <= truth <= value["high"]


def effect(log=None, trial=None, **flags):
    return rayca.fit(log, trial, **flags).summary["effects"][0]
