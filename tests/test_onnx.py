"""An exported policy acts, through onnxruntime, as the stored one does."""

import json
import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import rayca
from rayca.core.network import Network
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.model import Beliefs
from rayca.methods.sequence.model.network import Weights
from rayca.methods.sequence.rule import BestOpen
from rayca.methods.structural.model.angles import Angles
from rayca.policies.model_free import model_free
from rayca.policies.policy import Policy
from rayca.policies.steering import Blend, Scaled
from rayca.policies.terms import Terms
from rayca.tabular.alphabet import Alphabet
from tests.test_effects import patients
from tests.test_formats import V1
from tests.test_study_kinds import STAGES, two_stages


def assert_acts_alike(policy, folder, low=-2.0, high=2.0, episodes=40):
    """The observations and rewards are random, with gaps and with labels that the fit never saw."""
    rayca.export(policy, folder / "policy.onnx")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    runtime, rng, taken = onnxruntime.InferenceSession(folder / "policy.onnx"), np.random.default_rng(0), []
    about = {key: json.loads(text) for key, text in runtime.get_modelmeta().custom_metadata_map.items()}
    for _ in range(episodes):
        actor, memory = policy.actor(), np.zeros(about["memory_size"])
        for _ in range(min(about["horizon"] + (about["horizon"] > 1), 12)):
            cells = [
                rng.integers(-1, len(it["labels"])) if it["labels"] else rng.uniform(low, high)
                for it in about["observations"]
            ]
            values = np.where(rng.random(len(cells) + 1) < 0.1, np.nan, [*cells, rng.choice([-1, 0, 1])])
            action, memory = runtime.run(None, {"observation": values[:-1], "reward": values[-1:], "memory": memory})
            with warnings.catch_warnings(action="ignore"):
                assert action == pytest.approx(actor.act(values[None, :-1], values[-1:])[0], abs=1e-3)
            taken.append(tuple(action))
    assert len(set(taken)) > 1


@pytest.mark.parametrize("kind", ["latent", "structural", "adversarial", "plant", "effects"])
def test_a_stored_policy_of_each_family(kind, tmp_path):
    ends = {"effects": (20, 90), "structural": (-0.2, 0.2), "adversarial": (-0.2, 0.2)}.get(kind, ())
    assert_acts_alike(rayca.load(V1 / kind).policy.plain, tmp_path, *ends)


def test_blended_and_rllibs_controllers_of_a_plant_with_an_angle(tmp_path):
    policy = rayca.load(V1 / "plant").policy
    rule, inner = policy.rule, policy.filter.inner
    turn = 2 * np.pi * (np.arange(len(inner.dynamics.low)) == 0)
    inner = replace(inner, dynamics=replace(inner.dynamics, angles=Angles(turn / 2, turn)))
    smooth = replace(rule.network, activation="tanh")
    scaled = (Scaled(smooth, rule.limits, rule.limits / 2, squashed) for squashed in (False, True))
    for each in (Blend(rule, replace(rule, network=smooth), 0.25), *scaled):
        assert_acts_alike(Policy(replace(policy.filter, inner=inner), each, policy.horizon), tmp_path)


FORMULA = "drug: obs_site in ('a', 'b') and not max(obs_z % 2, cos(obs_x)) ** 2 > 3 or atan2(obs_z, -obs_x) >= 2"


@pytest.mark.parametrize(
    "options",
    [
        {"allow": FORMULA, "cost": "drug=0.1"},
        {"budget": 0.3, "minimise": True},
        {"tree": 2, "allow": "drug: obs_z > 0"},
    ],
)
def test_one_decision_with_trees_terms_and_a_log(options, tmp_path):
    log, trial = (
        each.assign(reward=each["reward"] + 2 * each["obs_0"] * each["obs_1"] > 1)
        for each in (patients(3000, 0, True), patients(300, 1))
    )
    assert_acts_alike(rayca.fit(log, trial, **options).policy, tmp_path, episodes=300)


def test_stages_and_a_dose(tmp_path):
    assert_acts_alike(rayca.fit(trial=two_stages(400, 0), **STAGES).policy, tmp_path)
    rows = patients(500, 0).assign(action=lambda it: it["obs_0"] + it["obs_x"] / 2).drop(columns="obs_0")
    rows["reward"] -= (rows["action"] - rows["obs_z"]) ** 2
    assert_acts_alike(rayca.fit(rows, unconfounded=True).policy, tmp_path, episodes=200)


@pytest.mark.parametrize(("task", "held"), [("ward", True), ("sepsis", False), ("nudges", False)])
def test_a_sequence_policy_whose_every_weight_matters(task, held, tmp_path):
    episodes, rng = rayca.read(rayca.collect(task, episodes=60)), np.random.default_rng(0)
    if task == "nudges":  # so that a column mostly, and not wholly, repeats the reward
        episodes.observations[:, -1] += rng.normal(0, 0.7, len(episodes.observations))
    else:
        episodes.observations[::7, 0] = np.nan
    encoding = Encoding.of(episodes, Alphabet.of(episodes, 12))
    weights, count = Weights.random(encoding, 3, 1, rng), len(encoding.alphabet.actions)
    weights = replace(
        weights, heads=3 * weights.heads, choosing=np.vstack([20 * weights.choosing[:-1], weights.choosing[-1]])
    )
    values = Network(
        (rng.normal(size=(1, encoding.width + 5, count + 1)).astype(np.float32),),
        (np.zeros((1, 1, count + 1), np.float32),),
    )
    values.weights[0][0, -2:] = 0  # or the clock alone would decide
    rule = BestOpen(
        encoding, Terms(episodes.schema.observations, np.zeros(count), (None,) * count, 1), weights, 0, held, values
    )
    assert_acts_alike(Policy(Beliefs(encoding, weights, rng.normal(size=count), raw=True), rule, 10), tmp_path)


def test_the_policy_from_a_trial_alone(tmp_path):
    trial = rayca.read(rayca.collect("nudges", episodes=100))
    terms = Terms(trial.schema.observations, np.zeros(2), (None, None), 1)
    assert_acts_alike(model_free(trial, np.array([[0.0], [1.0]]), terms, 20), tmp_path)


def test_a_plan_is_not_exported_as_if_it_did_not_draw(tmp_path):
    with pytest.raises(rayca.InputError, match="draws at random"):
        rayca.export(V1 / "effects_plan", tmp_path / "policy.onnx")
