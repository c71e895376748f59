"""Work on Ray's actors gives what one process gives. All tests share one Ray, with two logical GPUs."""

import json
import os
import time
import urllib.request
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import rayca
from rayca.core import workers
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_training import Optimiser
from rayca.methods.structural.model.adversarial import _Game
from rayca.methods.structural.model.problem import MechanismSettings, Problem
from rayca.policies.learning import LearningProblem
from rayca.policies.policy import imagined_return
from rayca.tasks import make_task
from rayca.testing import check_learner
from rayca.workflows.worlds import task_world
from tests.local_cluster import free_port
from tests.test_effects import patients
from tests.test_formats import V1
from tests.test_sweep import DOOR, rows

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", autouse=True)
def _ray():
    from rayca.distributed.runtime import embedded

    with embedded(dashboard=False, num_cpus=2, num_gpus=2):
        yield


@pytest.fixture(scope="class")
def _one_pair_of_actors():
    """An actor takes seconds to load its libraries, so each fit hands its pool on to the next."""
    from rayca.distributed import actors

    class Kept(actors.Actors):
        def close(self):
            pass

    pools = []

    def kept(count, needs, name, beside_rllib):
        assert (count, needs) == (2, {"CPU": 1, "GPU": 0})
        if not pools:
            pools.append(Kept(count, needs, name))
        pools[0].beside_rllib = beside_rllib
        return pools[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(actors, "Actors", kept)
        yield
    for pool in pools:
        pool.release()


def test_collected_data_is_identical_with_1_2_and_5_actors():
    wanted = {"steps": 70_000, "domain": "a,b", "seed": 3}
    alone = rayca.collect("cartpole-windy-hd", **wanted)
    for count in (1, 2, 5):
        pd.testing.assert_frame_equal(rayca.collect("cartpole-windy-hd", workers=count, **wanted), alone)


@pytest.mark.usefixtures("_one_pair_of_actors")
class TestOnOnePairOfActors:
    def test_a_folder_is_written_and_fitted_shard_by_shard_as_in_one_process(self, tmp_path, monkeypatch):
        monkeypatch.setattr("rayca.workflows.collect_files._FILE_STEPS", 1)
        rayca.collect("tiger", episodes=3000, horizon=5, expert="noisy_good", out=f"{tmp_path}/log/", workers=2)
        options = {
            "trial": rayca.collect("tiger", episodes=16, horizon=5),
            "states": 6,
            "updates": 60,
            "sample_rows": 2000,
        }
        options["device"] = "cpu"
        serial = rayca.fit(tmp_path / "log", **options)
        monkeypatch.setattr("rayca.data.table.read_columns", None)  # the driver reads no file
        sharded = rayca.fit(tmp_path / "log", workers=2, **options)
        np.testing.assert_allclose(sharded.model.transition, serial.model.transition, atol=1e-6)
        assert sharded.summary["policy"] == pytest.approx(serial.summary["policy"], abs=0.05)
        assert sharded.summary["data"]["log_episodes"] == 3000

    @pytest.mark.parametrize("family", ["effects", "latent", "sequence", "structural"])
    def test_a_fit_on_two_actors_is_the_serial_one(self, family):
        if family == "effects":
            options = {"log": patients(2000, 0, chosen=True), "trial": patients(200, 1)}
        elif family == "latent":
            log, trial = (
                rayca.collect("tiger", episodes=n, expert=who, horizon=6) for n, who in ((200, "random"), (20, None))
            )
            options = {"log": log, "trial": trial, "updates": 30, "states": 4}
        elif family == "sequence":
            log, trial = (rayca.collect("ward", episodes=30, expert=who, horizon=3) for who in ("doctor", None))
            options = {"log": log, "trial": trial, "updates": 10, "states": 2, "allow": "drug: obs_temperature > 0"}
        else:
            options = {"trial": rayca.collect("var", steps=900), "updates": 50, "learner_steps": 3000, "ensemble": 2}
        assert rayca.fit(workers=2, device="cpu", **options).summary == rayca.fit(device="cpu", **options).summary

    def test_rllib_gets_the_cpus_that_the_actors_had(self):
        trial = rayca.collect("tiger", episodes=20, horizon=5)
        options = {"preset": "single", "states": 2, "updates": 4, "learner_steps": 100, "device": "cpu"}
        assert rayca.fit(trial=trial, workers=2, learner="rllib-ppo", **options).findings.curves["in the model"]


def test_two_ranks_have_the_gradients_of_one_process_on_the_whole_batch():
    from rayca.distributed.ranks import on_ranks

    rng = np.random.default_rng(0)
    data = rng.normal(size=(301, 4)), rng.normal(size=(301, 2)), rng.integers(3, size=301)
    masks = rng.random((2, 4)) < 0.7, np.array([True, False])
    problem = Problem(*data, *masks, np.arange(250), np.arange(250, 301), rng.normal(size=(3, 1)))
    settings = MechanismSettings(
        "bigan", beta=10, alpha=True, mean_loss=1, encoder_sees_parents=True, bias_through_encoder=True
    )

    def gradients(ranks, job):
        rank, part = job
        backend = Backend("cpu", np.random.default_rng(1), rank, ranks)
        game, batch = _Game(part, settings, backend), backend.pick(part.training, 128)
        inputs, targets, domains = map(backend.tensor, (part.inputs, part.targets.T, part.domains))
        makers = [*game.generator.parameters(), *game.encoder.parameters(), *game.embedding.parameters()]
        found = []
        losses = game.losses(inputs[batch], domains[batch], targets[:, batch])
        for parameters, loss in zip((list(game.discriminator.parameters()), makers), losses, strict=True):
            Optimiser(parameters, 0.1, 1).differentiate(loss, backend, keep_graph=True)
            found += [to_numpy(each.grad).ravel() for each in parameters]
        return np.concatenate(found), len(batch)

    with on_ranks(2):
        shared, held = workers.current().together(partial(gradients, 2), [*enumerate(problem.parts(2))], "cpu")
    assert 40 < held < 90
    np.testing.assert_allclose(shared, gradients(1, (0, problem))[0], rtol=1e-3, atol=1e-5)


def test_runs_take_a_fraction_of_a_gpu_or_two_and_learn_the_same(tmp_path):
    settings = {"method": "add-bfl", "learner": "none", "steps": 600, "updates": 40, "device": "cpu"}
    result = rayca.sweep({"task": "var", "settings": settings, "grid": {"gpus": [0.5, 2]}}, tmp_path)
    assert result["errors"] == {}
    shared, two_ranks = rows(tmp_path).sort_values("gpus")["counterfactual_error"]
    assert two_ranks == pytest.approx(shared, rel=1e-3)


def test_a_run_sees_only_the_gpus_that_it_reserved(tmp_path):
    config = {"task": "door", "settings": {"trial_episodes": 4}, "metrics": "tests.faulty_parts:VisibleGpus"}
    rayca.sweep(config, tmp_path, gpus=[0, 0.5])
    assert rows(tmp_path).sort_values("gpus")["visible_gpus"].tolist() == [0, 1]


def test_the_embedded_ray_refuses_at_once_what_it_cannot_hold(tmp_path):
    with pytest.raises(rayca.InputError, match="needs 3 CPUs and 3 GPUs, and Ray has 2 and 2"):
        rayca.sweep({"task": "var", "settings": {"gpus": 3}}, tmp_path)


def test_work_goes_on_when_an_actor_dies_and_ends_when_it_kills_every_one(tmp_path):
    from rayca.distributed.actors import on_ray

    def dying(once, item):
        if item == 2 and not (once and once.exists()):
            once and once.touch()
            os._exit(1)
        return item

    with on_ray(2, None, None, "test"):
        assert workers.parallel_map(dying, tmp_path / "died", range(5)) == [0, 1, 2, 3, 4]
        with pytest.raises(rayca.InputError, match="lost its worker 4 times"):
            workers.parallel_map(dying, None, [2])


def test_a_search_stops_poor_trials_finds_enough_states_and_is_not_repeated(tmp_path):
    config = {
        "task": "tiger",
        "settings": {"trial_episodes": 400, "preset": "single", "updates": 400, "test_episodes": 100},
        "search": {
            "space": {"states": {"choice": [1, 2, 12]}},
            "algorithm": "random",
            "scheduler": "asha",
            "trials": 12,
        },
        "seeds": [1000, 1001],
    }
    found = rayca.sweep(config, tmp_path)["search"]
    assert (found["winner"], found["trials"]) == ({"states": 12}, 12)
    assert found["stopped_early"] > 0
    assert found["fresh_seeds"]["winner"]["js"] == rows(tmp_path).query("states == 12")["js"].mean()
    again = rayca.sweep(config, tmp_path)
    assert (again["search"], again["reused"]) == (found, 4)
    assert set(rayca.compare(tmp_path)["baseline"]) == {"augmented, states=12"}


@pytest.mark.parametrize(("name", "runners"), [("ppo", 1), ("dqn", 0)])
@pytest.mark.parametrize(
    ("task", "horizon", "discount", "unit", "goal"),  # random play returns 22 and -303
    [("cartpole-noisy-sd", 200, 0.95, 20.0, 60), ("tiger", 10, 0.5, 50.0, -100)],
)
def test_an_exported_policy_picks_what_rllibs_own_does_and_has_learned(
    name, runners, task, horizon, discount, unit, goal
):
    import torch

    from rayca.distributed import rllib
    from rayca.policies.greedy import play

    world, rng = replace(task_world(make_task(task)), horizon=horizon), np.random.default_rng(0)
    with rllib.built(name, LearningProblem(world, discount, unit), 20_000, runners, rng) as (algorithm, choices):
        module, features = algorithm.get_module(), rng.normal(0, 3, (500, world.feature_count)).astype(np.float32)
        # RLlib's seed does not fix its course, so it has a budget and no exact step count.
        steps = 0
        while steps < 4000 or play(world, rllib.greedy(module, choices), 100, 0).returns.mean() < goal:
            steps = algorithm.train()["num_env_steps_sampled_lifetime"]
            assert steps < 40_000
        output, rule = module.forward_inference({"obs": torch.tensor(features)}), rllib.greedy(module, choices)
    theirs = output["actions"] if "actions" in output else output["action_dist_inputs"].argmax(dim=1)
    assert len(set(theirs.tolist())) > 1
    assert rule.choose(features, 1)[:, 0].tolist() == theirs.tolist()


def test_a_choice_written_with_an_exponent_is_a_number(tmp_path):
    (tmp_path / "search.yaml").write_text(
        "task: var\nsettings: {method: 'examples.plugin.tanks:Linear', steps: 400, learner: none}\n"
        "search: {space: {linear_ridge: {choice: [1e-2]}}, trials: 1}\nseeds: [1000]\n"
    )
    result = rayca.sweep(tmp_path / "search.yaml", tmp_path / "out")
    assert (result["search"]["winner"], result["failed"]) == ({"linear_ridge": 0.01}, 0)
    assert rows(tmp_path / "out")["linear_ridge"].max() == 0.01


def test_a_search_takes_a_searcher_and_a_scheduler_by_their_names(tmp_path):
    search = {"space": {"states": {"uniform": [1, 6]}}, "trials": 3, "algorithm": "ray.tune.search.optuna:OptunaSearch"}
    search["scheduler"] = {"ray.tune.schedulers:MedianStoppingRule": {"time_attr": "training_iteration"}}
    settings = {"trial_episodes": 20, "horizon": 5, "preset": "single", "updates": 16, "test_episodes": 10}
    found = rayca.sweep({"task": "tiger", "settings": settings, "search": search, "seeds": [1]}, tmp_path)["search"]
    assert (found["trials"], found["failed"], found["winner"]["states"] in range(1, 7)) == (3, 0, True)


def test_mlflow_gets_a_run_for_each_run_with_its_settings_and_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    address = f"sqlite:///{tmp_path}/mlflow.db"
    callbacks = [{"mlflow": {"tracking_uri": address, "experiment_name": "door"}}]
    rayca.sweep(DOOR | {"callbacks": callbacks}, tmp_path / "out", seeds=1)
    logged = mlflow.search_runs(experiment_names=["door"]).sort_values("params.run_id")
    for kind, column in (("params", "run_id"), ("params", "method"), ("metrics", "js")):
        assert logged[f"{kind}.{column}"].tolist() == rows(tmp_path / "out")[column].tolist()


def test_rllibs_learner_passes_the_conformance_check():
    check_learner("rllib-ppo", repeatable=False, learner_steps=12_000, env_runners=0)
    check_learner("rllib-dqn", repeatable=False, learner_steps=12_000, env_runners=0)


def test_a_worker_that_is_slow_to_start_gets_its_share_of_short_trials(tmp_path):
    from ray import tune

    from rayca.distributed.trials import run_trials

    class Short(tune.Trainable):
        def setup(self, config):
            try:
                (tmp_path / "first").mkdir()
            except FileExistsError:
                time.sleep(2)

        def reset_config(self, config):
            return True

        def step(self):
            (tmp_path / f"{os.getpid()}.worker").touch()
            time.sleep(0.5 * (len(list(tmp_path.glob("*.worker"))) < 2))
            return {"done": True}

    run_trials(Short, [{"CPU": 1}], {"trial": tune.grid_search(range(80))})
    assert len(list(tmp_path.glob("*.worker"))) >= 2


def test_ray_serve_answers_with_an_exported_policys_actions_on_loopback(tmp_path):
    from ray import serve

    from examples.serve.policy_server import application

    def post(step):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/", json.dumps(step).encode())
        return json.load(urllib.request.urlopen(request, timeout=60))

    rayca.export(V1 / "latent", tmp_path / "policy.onnx")
    serve.start(http_options={"host": "127.0.0.1", "port": (port := free_port())})
    try:
        serve.run(application({"path": tmp_path / "policy.onnx"}))
        first = post({"observation": {"obs": "roar_left"}})
        second = post({"observation": {"obs": "roar_left"}, "reward": -1, "memory": first["memory"]})
        assert [first["action"], second["action"]] == [{"action": "listen"}, {"action": "open_right"}]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post({"observation": {}})
    finally:
        serve.shutdown()


def test_a_users_tuner_gets_the_rows_of_a_sweep(tmp_path):
    from ray import tune

    fixed, space = {"trial_episodes": 64, "test_episodes": 100}, {"seed": tune.grid_search([1, 2])}
    running = tune.RunConfig(storage_path=str(tmp_path / "tune"), verbose=0)
    tuner = tune.Tuner(rayca.trainable(task="door", **fixed), param_space=space, run_config=running)
    rayca.sweep({"task": "door", "settings": fixed, "seeds": [1, 2]}, tmp_path / "sweep", serial=True)
    both = tuner.fit().get_dataframe(), rows(tmp_path / "sweep")
    assert len({str(each.sort_values("seed")[["run_id", "imagined_return"]].to_numpy()) for each in both}) == 1


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_an_rllib_checkpoint_acts_as_its_algorithm_does_and_is_assessed(name, tmp_path):
    import torch
    from ray.rllib.algorithms import ppo, sac

    from rayca.distributed.rllib import scratch_ray

    fitted = rayca.load(V1 / "plant")
    config, env = {"sac": sac.SACConfig, "ppo": ppo.PPOConfig}[name](), rayca.make_env(fitted)
    with scratch_ray():
        config = config.environment(rayca.register_rllib_env(), env_config={"env": env}).env_runners(num_env_runners=0)
        algorithm = config.build_algo()
        module, seen = algorithm.get_module(), np.random.default_rng(0).normal(0, 3, (50, *env.observation_space.shape))
        algorithm.save_to_path(tmp_path / "own")
        algorithm.stop()
    outputs = module.forward_inference({"obs": torch.tensor(seen).float()})["action_dist_inputs"]
    shares = module.get_inference_action_dist_cls().from_logits(outputs).to_deterministic().sample().detach().numpy()
    theirs = env.action_space.low + (shares.clip(-1, 1) + 1) / 2 * (env.action_space.high - env.action_space.low)
    np.testing.assert_allclose(rayca.from_rllib(tmp_path / "own").rule.choose(seen, 1), theirs, atol=1e-4)
    assessed = rayca.assess(fitted, policy=f"rllib:{tmp_path / 'own'}")
    ours, own = (imagined_return(fitted.model, each, 0) for each in (rayca.from_rllib(tmp_path / "own"), fitted.policy))
    gain = assessed["policy"]["estimate"] - fitted.summary["policy"]["estimate"]
    assert gain == pytest.approx(ours - own, abs=0.2 * abs(own))
    assert assessed["advice"] == "test"
