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
import torch

import rayca
from examples.plugin.tanks import LinearRule
from rayca.core import workers
from rayca.core.reporting import REPORTS, Report
from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_training import Optimiser
from rayca.experiment.execute import validate
from rayca.experiment.run import run_config
from rayca.methods.structural.model.adversarial import _Game
from rayca.methods.structural.model.problem import MechanismSettings, Problem
from rayca.policies.learning import LearningProblem
from rayca.policies.policy import Policy, imagined_return
from rayca.tasks import make_task
from rayca.testing import check_learner
from rayca.workflows.worlds import task_world
from tests.listeners import Heard, KillsOnce
from tests.local_cluster import free_port
from tests.test_checkpoints import WARD
from tests.test_effects import patients
from tests.test_formats import V1
from tests.test_sweep import DOOR, rows

pytestmark = pytest.mark.ray

SMALL = {"method": "p-mlp", "learner": "none", "steps": 400, "updates": 16}


@pytest.fixture(scope="module", autouse=True)
def _ray():
    from rayca.distributed.runtime import embedded

    with embedded(dashboard=False, num_cpus=2, num_gpus=2):
        yield


@pytest.fixture
def _one_worker():
    """Trials take turns, where a second worker would only spend seconds on loading its libraries."""
    import ray

    taken = ray.util.placement_group([{"CPU": 1}])
    assert taken.wait(60)
    yield
    ray.util.remove_placement_group(taken)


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
    @pytest.mark.usefixtures("no_baselines")
    def test_a_folder_is_written_shuffled_and_fitted_on_ray_data_as_in_one_process(self, tmp_path, monkeypatch):
        monkeypatch.setattr("rayca.workflows.collect_files._FILE_STEPS", 1)
        rayca.collect("tiger", episodes=3000, horizon=5, expert="noisy_good", out=f"{tmp_path}/whole/", workers=2)
        pd.read_parquet(tmp_path / "whole").eval("day = t // 2").to_parquet(tmp_path / "log", partition_cols=["day"])
        options = {"trial": rayca.collect("tiger", episodes=16, horizon=5), "states": 6, "updates": 60, "passes": 1}
        options |= {"device": "cpu", "sample_rows": 6000}
        serial = rayca.fit(tmp_path / "log", **options)
        monkeypatch.setattr("rayca.core.parts.Parts._results", None)  # the driver reads no part
        sharded = rayca.fit(tmp_path / "log", workers=2, **options)
        assert sharded.summary["status_quo"] == pytest.approx(serial.summary["status_quo"])
        np.testing.assert_allclose(sharded.model.transition, serial.model.transition, atol=1e-6)
        assert sharded.summary["policy"] == pytest.approx(serial.summary["policy"], abs=0.05)
        assert sharded.summary["data"]["log_episodes"] == 3000

    @pytest.mark.parametrize("family", ["effects", "latent", "sequence", "structural"])
    def test_a_fit_on_two_actors_is_the_serial_one(self, family, monkeypatch):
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
            options = {
                "trial": rayca.collect("var", steps=900),
                "updates": 50,
                "learner_steps": 3000,
                "ensemble": 2,
                "lags": 1,
            }
        serial = rayca.fit(device="cpu", **options).summary
        if family == "structural":
            monkeypatch.setattr(Backend, "__init__", None)  # the driver trains nothing
        assert rayca.fit(workers=2, device="cpu", **options).summary == serial

    def test_rllib_gets_the_cpus_that_the_actors_had_and_does_not_train_on_a_clusters_driver(self, monkeypatch):
        from rayca.distributed.runtime import Cluster, as_current

        monkeypatch.setattr("rayca.distributed.rllib.built", None)
        trial = rayca.collect("tiger", episodes=20, horizon=5)
        options = {"preset": "single", "states": 2, "updates": 4, "learner_steps": 100, "device": "cpu"}
        with as_current(Cluster(wait=60)):
            assert rayca.fit(trial=trial, workers=2, learner="rllib-ppo", **options).findings.curves["in the model"]


def test_two_ranks_have_the_gradients_of_one_process_and_train_the_same_sequence_model():
    from rayca.distributed.ranks import on_ranks

    rng = np.random.default_rng(0)
    data = rng.normal(size=(301, 4)), rng.normal(size=(301, 2)), rng.integers(3, size=301)
    masks = rng.random((2, 4)) < 0.7, np.array([True, False])
    problem = Problem(*data, *masks, np.arange(250), np.arange(250, 301), rng.normal(size=(3, 1)), None, None)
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
            (optimiser := Optimiser(parameters, 0.0, 1)).differentiate(loss, keep_graph=True)
            backend.average([each.grad for each in optimiser.parameters])
            found += [to_numpy(each.grad).ravel() for each in parameters]
        return np.concatenate(found), len(batch)

    def scores():
        keys, heard = WARD | {"trial_episodes": 24, "log_episodes": 8, "expert": "doctor", "horizon": 12}, []
        validate(run_config(keys | {"device": "cpu"}), None, Report(lambda score, _: heard.append(score)))
        return heard

    with on_ranks(2):
        shared, held = workers.current().together(partial(gradients, 2), [*enumerate(problem.parts(2))], "cpu")
        exchanges = []
        with pytest.MonkeyPatch.context() as patch:
            exchange = torch.distributed.all_reduce
            patch.setattr(torch.distributed, "all_reduce", lambda values: exchanges.append(exchange(values)))
            together = scores()
    assert len(exchanges) > WARD["updates"]
    assert together == pytest.approx(scores(), rel=1e-4)
    assert 40 < held < 90
    np.testing.assert_allclose(shared, gradients(1, (0, problem))[0], rtol=1e-3, atol=1e-5)


def test_runs_see_only_the_gpus_that_they_reserved_a_fraction_or_two_and_learn_the_same(tmp_path):
    settings = {"method": "add-bfl", "learner": "none", "steps": 600, "updates": 40, "device": "cpu"}
    config = {"task": "var", "settings": settings, "metrics": "tests.faulty_parts:VisibleGpus"}
    assert rayca.sweep(config, tmp_path, gpus=[0, 0.5, 2])["errors"] == {}
    found = rows(tmp_path).sort_values("gpus")
    assert found["visible_gpus"].tolist() == [0, 1, 2]
    _, shared, two_ranks = found["counterfactual_error"]
    assert two_ranks == pytest.approx(shared, rel=1e-3)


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


@pytest.mark.usefixtures("_one_worker")
def test_a_choice_written_with_an_exponent_is_a_number(tmp_path):
    (tmp_path / "search.yaml").write_text(
        "task: var\nsettings: {method: 'examples.plugin.tanks:Linear', steps: 400, learner: none}\n"
        "search: {space: {linear_ridge: {choice: [1e-2]}}, trials: 1}\nseeds: [1000]\n"
    )
    result = rayca.sweep(tmp_path / "search.yaml", tmp_path / "out")
    assert (result["search"]["winner"], result["failed"]) == ({"linear_ridge": 0.01}, 0)
    assert rows(tmp_path / "out")["linear_ridge"].max() == 0.01


@pytest.mark.usefixtures("_one_worker")
def test_a_search_takes_a_searcher_and_a_scheduler_by_their_names_and_resumes_a_killed_trial(tmp_path):
    search = {
        "space": {"updates": {"uniform": [16, 21]}},
        "trials": 3,
        "algorithm": "ray.tune.search.optuna:OptunaSearch",
    }
    search["scheduler"] = {"ray.tune.schedulers:MedianStoppingRule": {"time_attr": "training_iteration"}}
    Heard.results.clear()
    config = {"task": "var", "settings": SMALL, "search": search, "callbacks": ["tests.listeners:KillsOnce"]}
    found = rayca.sweep(config | {"seeds": [1]}, tmp_path)["search"]
    assert (found["trials"], found["failed"], found["winner"]["updates"] in range(16, 22)) == (3, 0, True)
    before, after = KillsOnce.killed_trial()
    assert [result["training_iteration"] for result in before + after] == [*range(1, REPORTS + 2)]
    assert after[0]["scores"] == (*before[-1]["scores"], after[0]["score"])
    assert {len(json.loads(file.read_text())["scores"]) for file in tmp_path.glob("search/*/*")} == {REPORTS}


@pytest.mark.usefixtures("_one_worker")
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


def test_a_trial_whose_worker_is_ended_for_its_memory_is_tried_again(tmp_path, monkeypatch):
    """Ray's memory monitor watches the whole machine, so only its error is brought about here."""
    import ray

    from rayca.distributed.trials import run_trials

    def get(*arguments, real=ray.get, **options):
        if isinstance(result := real(*arguments, **options), dict) and result.get("tries") == 1:
            raise ray.exceptions.OutOfMemoryError("the node is running low on memory")
        return result

    def trial(config):
        (tmp_path / str(os.getpid())).touch()
        return {"tries": len(list(tmp_path.iterdir()))}

    monkeypatch.setattr(ray, "get", get)
    run_trials(trial, [{"CPU": 1}], {}, on_end=(ended := []).append)
    assert [each.last_result["tries"] for each in ended] == [2]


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


def tuned(trainable, key, values, folder, **settings):
    """A user's own Tuner, whose trials take turns on one worker."""
    from ray import tune

    return tune.Tuner(
        tune.with_resources(trainable, {"cpu": 2}),
        param_space={key: tune.grid_search(values)},
        tune_config=tune.TuneConfig(reuse_actors=True, mode="max", **settings),
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0, callbacks=[Heard()]),
    ).fit()


def test_a_users_tuner_gets_the_rows_of_a_sweep_and_may_choose_by_any_column(tmp_path):
    fixed = {"trial_episodes": 64, "test_episodes": 100, "preset": "single"}
    results = tuned(rayca.trainable(task="door", **fixed), "seed", [1, 2], tmp_path / "tune", metric="return")
    rayca.sweep({"task": "door", "settings": fixed, "seeds": [1, 2]}, tmp_path / "sweep", serial=True)
    both = results.get_dataframe(), rows(tmp_path / "sweep")
    assert len({str(each.sort_values("seed")[["run_id", "imagined_return"]].to_numpy()) for each in both}) == 1


def test_asha_stops_a_users_poor_trial_and_the_best_ones_checkpoint_is_its_fit(tmp_path):
    from ray.tune.schedulers import ASHAScheduler

    asha = {"metric": "validation_score", "scheduler": ASHAScheduler(grace_period=4), "max_concurrent_trials": 1}
    results = tuned(rayca.trainable(**WARD), "learning_rate", [1e-2, 1e-9], tmp_path, **asha)
    assert [each.metrics["training_iteration"] for each in results] == [REPORTS + 1, 4]
    best = results.get_best_result()
    assert rayca.load(best.checkpoint.path).summary["policy"]["estimate"] == best.metrics["imagined_return"]


def test_pbt_goes_on_from_the_better_trials_weights_at_the_changed_rate(tmp_path):
    from ray.tune.schedulers import PopulationBasedTraining

    freezing = PopulationBasedTraining(
        "training_iteration", perturbation_interval=5, synch=True, custom_explore_fn=lambda _: {"learning_rate": 1e-12}
    )
    run = rayca.trainable(task="var", **SMALL | {"updates": 80})
    Heard.results.clear()
    results = tuned(run, "learning_rate", [1e-2, 1e-1], tmp_path, metric="validation_score", scheduler=freezing)
    at_the_copy = {
        each["trial_id"]: each["validation_score"] for each in Heard.results if each["training_iteration"] == 5
    }
    poor, good = sorted((each.metrics for each in results), key=lambda last: at_the_copy[last["trial_id"]])
    assert poor["validation_score"] == pytest.approx(at_the_copy[good["trial_id"]], abs=1e-6)
    assert good["validation_score"] != pytest.approx(at_the_copy[good["trial_id"]], abs=1e-5)


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_an_rllib_checkpoint_acts_as_its_algorithm_does_and_is_assessed(name, tmp_path):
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
    fitted = replace(fitted, summary=fitted.summary | {"returns_seen": {"low": -1e4, "high": 1e4}})  # V1 kept none
    rayca.plan(fitted, roll_out=True, policy=f"rllib:{tmp_path / 'own'}", out=tmp_path / "plan")
    np.testing.assert_allclose(rayca.load(tmp_path / "plan").policy.rule.choose(seen, 1), theirs, atol=1e-4)


def test_rllibs_behaviour_cloning_learns_to_balance_from_a_written_log(tmp_path):
    from ray.rllib.algorithms.bc import BCConfig

    from rayca.distributed.rllib import scratch_ray

    env, leaning = rayca.make_env("CartPole-v1"), np.outer([0, 0, 0, 1, 0.5], [0, 1])
    expert = Policy(env.world.filter, LinearRule(leaning, env.world.choices), 200)
    rayca.to_rllib(rayca.collect("CartPole-v1", episodes=20, policy=expert), tmp_path / "steps.parquet")
    reading = {"dataset_num_iters_per_learner": 1, "map_batches_kwargs": {"concurrency": 1, "num_cpus": 0.5}}
    config = (
        BCConfig()
        .environment(observation_space=env.observation_space, action_space=env.action_space)
        .offline_data(input_=[str(tmp_path / "steps.parquet")], materialize_mapped_data=True, **reading)
        .training(train_batch_size_per_learner=256, lr=1e-3)
        .debugging(seed=0)
    )
    with scratch_ray():
        algorithm = config.build_algo()
        for _ in range(160):
            algorithm.train()
        algorithm.save_to_path(tmp_path / "cloned")
        algorithm.stop()
    cloned = rayca.from_rllib(tmp_path / "cloned", "CartPole-v1")
    assert rayca.evaluate(cloned, "CartPole-v1", episodes=10, horizon=200)["return"] > 100  # random play returns 22
