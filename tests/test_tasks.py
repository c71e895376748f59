from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon

import rayca
from rayca.core.registry import TASKS
from rayca.methods.latent.metrics import jensen_shannon
from rayca.policies.point_based import plan
from rayca.protocols.method import Solution
from rayca.protocols.metric import Case
from rayca.tasks import make_task
from rayca.workflows.evaluate import score


@pytest.mark.parametrize("name", TASKS.built_in)
def test_a_smaller_dataset_is_a_prefix_of_a_larger_one(name):
    task = make_task(name)
    same = {"domain": list(task.domains)[:1], "horizon": min(task.simulator.horizon, 20), "seed": 3}
    for expert in [None, *task.experts]:
        small, large = (rayca.collect(name, episodes=size, expert=expert, **same) for size in (7, 1100))
        pd.testing.assert_frame_equal(small, large[large["episode"] < 7].reset_index(drop=True))


@pytest.mark.parametrize("name", TASKS.built_in)
def test_collect_gives_exactly_the_steps_asked_for(name):
    assert len(rayca.read(rayca.collect(name, steps=123)).actions) == 123


def test_the_door_log_and_trial_show_the_papers_figures():
    log, trial = (rayca.collect("door", episodes=40_000, expert=expert) for expert in ("noisy_good", None))
    assert list(log.groupby("action")["reward"].mean()) == pytest.approx([0.54 / 0.7, 0.8], abs=0.015)
    assert list(trial.groupby("action")["reward"].mean()) == pytest.approx([0.6, 0.4], abs=0.015)


@pytest.mark.parametrize(
    ("expert", "per_step"),
    [("very_good", 9.45), ("very_bad", -95.05), ("random", -91 / 3), ("noisy_good", -0.05 + 7.25 - 22.5)],
)
def test_tiger_experts_earn_what_their_tables_imply(expert, per_step):
    assert rayca.collect("tiger", episodes=2000, expert=expert)["reward"].mean() == pytest.approx(per_step, abs=0.5)


def test_gridworld_moves_as_chosen_six_times_in_ten_and_never_through_the_wall():
    truth = make_task("gridworld").simulator
    cell, action = truth.schema.observations[0].labels[1:].index, truth.alphabet.action_names.index
    assert truth.transition[action("right"), cell("r0c0"), cell("r0c1")] == pytest.approx(0.6)
    assert truth.transition[action("down"), cell("r1c1"), cell("r1c1")] == pytest.approx(0.7)
    assert truth.transition.sum(axis=2) == pytest.approx(1)
    assert (rayca.collect("gridworld", episodes=2000)["obs"] == "hidden").mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(("name", "least"), [("door", 0.5999), ("tiger", 90), ("gridworld", 0.9)])
def test_planning_in_the_true_model_does_well_and_diverges_by_nothing(name, least):
    task = make_task(name)
    metrics = score(
        Case(Solution(task.simulator, plan(task.simulator, np.random.default_rng(0))), 0, task, episodes=5000)
    )
    assert metrics["return"] > least
    assert metrics["js"] == pytest.approx(0, abs=1e-12)


def test_the_divergence_on_door_is_scipys():
    truth = make_task("door").simulator
    wrong = replace(truth, initial=np.array([0.9, 0.1, 0, 0]))
    expected = jensenshannon([0.6, 0.4, 0.4, 0.6], [0.9, 0.1, 0.1, 0.9]) ** 2
    assert jensen_shannon(truth, wrong, 1, np.random.default_rng(0)) == pytest.approx(expected)


def test_the_divergence_of_models_that_share_no_episode_is_ln_2():
    truth = make_task("tiger").simulator
    wrong = replace(truth, transition=truth.transition[[1, 0, 0]])
    assert jensen_shannon(truth, wrong, 50, np.random.default_rng(0)) == pytest.approx(np.log(2))
