import re
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rayca
from rayca.experiment import sweep as sweeping
from rayca.experiment.grid import load_grid
from tests.studies import POMDP

DOOR = {
    "task": "door",
    "settings": {"expert": "perfect_bad", "log_episodes": 256, "states": 4, "updates": 60, "preset": "single"},
    "grid": {"method": ["augmented", "no-obs", "naive"], "trial_episodes": [16]},
    "seeds": {"first": 0, "count": 7},
}


def rows(folder):
    return pd.read_parquet(folder / "results").drop(columns="cpu_seconds").sort_values("run_id", ignore_index=True)


def counts(result):
    return [result[key] for key in ("runs", "done", "failed", "reused")]


def test_a_widened_grid_runs_only_its_new_cells(tmp_path):
    assert counts(rayca.sweep(DOOR, tmp_path, serial=True, seeds=2)) == [6, 6, 0, 0]
    assert counts(rayca.sweep(DOOR, tmp_path, serial=True, seeds=2, states=[4, 5])) == [12, 12, 0, 6]
    assert rows(tmp_path).groupby(["method", "states"]).size().tolist() == [2] * 6


def test_the_report_pairs_by_seed_across_folders_and_agrees_with_scipy(tmp_path):
    rayca.sweep(DOOR, tmp_path / "a", serial=True, method="augmented")
    rayca.sweep(DOOR, tmp_path / "b", serial=True, method=["naive", "no-obs"])
    result = rayca.write_report(tmp_path / "a", tmp_path / "b")
    scores = pd.concat([rows(tmp_path / "a"), rows(tmp_path / "b")]).pivot(index="seed", columns="method", values="js")
    tests = {test["baseline"]: test for test in result["comparisons"] if test["metric"] == "js"}
    for baseline in ("naive", "no-obs"):
        assert tests[baseline]["p_value"] == pytest.approx(stats.wilcoxon(scores["augmented"], scores[baseline]).pvalue)
    assert tests["naive"]["p_holm"] == pytest.approx(2 * 2 / 2**7)
    page = Path(result["report"]).read_text()
    assert "data:image/png" in page
    assert "http" not in page.replace("data:image/png;base64,", "\0").split("\0")[0]


def test_a_setting_that_only_one_method_is_given_names_its_variants_and_they_are_paired(tmp_path):
    rayca.sweep(DOOR, tmp_path, serial=True, seeds=2, method="augmented", states=[4, 5])
    rayca.sweep(DOOR, tmp_path, serial=True, seeds=2, method="naive", states=3)
    tests = rayca.compare(tmp_path).query("metric == 'js'")
    assert tests[["method", "baseline", "n"]].to_numpy().tolist() == [
        ["augmented, states=4", "augmented, states=5", 2],
        ["augmented, states=4", "naive, states=3", 2],
    ]


def test_a_failed_run_leaves_its_error_and_no_row_and_is_tried_again(tmp_path, monkeypatch):
    real = sweeping.execute
    with monkeypatch.context() as patch:
        patch.setattr(sweeping, "execute", lambda run, data: 1 / 0 if run.config["seed"] == 1 else real(run, data))
        result = rayca.sweep(DOOR, tmp_path, serial=True, seeds=2)
    assert counts(result) == [6, 3, 3, 0]
    assert set(rows(tmp_path)["seed"]) == {0}
    assert "3 runs failed" in rayca.write_report(tmp_path)["warnings"][0]
    assert counts(rayca.sweep(DOOR, tmp_path, serial=True, seeds=2)) == [6, 6, 0, 3]
    assert not any("failed" in warning for warning in rayca.write_report(tmp_path)["warnings"])


def test_a_sweep_over_files_scores_held_out_trial_episodes_and_notices_new_data(tmp_path):
    rayca.collect("door", episodes=2000, expert="perfect_good", out=tmp_path / "log.csv")
    rayca.collect("door", episodes=80, out=tmp_path / "trial.csv")
    config = tmp_path / "sweep.yaml"
    config.write_text("data: {log: log.csv, trial: trial.csv}\ngrid: {method: [augmented, naive]}\nseeds: [0, 1]\n")
    rayca.sweep(config, tmp_path / "out", serial=True, updates=100)
    scores = rows(tmp_path / "out").groupby("method")["heldout_log_likelihood"].mean()
    assert scores["augmented"] == pytest.approx(-0.69, abs=0.1)
    assert scores["naive"] < -1.2
    rayca.collect("door", episodes=81, out=tmp_path / "trial.csv")
    assert rayca.sweep(config, tmp_path / "out", serial=True, updates=100)["reused"] == 0


def test_an_override_reaches_into_the_search_and_names_what_to_compare():
    configs = Path(__file__).parents[1] / "tune_configs"
    searching = load_grid(configs / "search_beta.yaml", {"search.trials": 4}).search
    assert (searching.trials, list(searching.space)) == (4, ["beta"])
    assert load_grid(DOOR, {"compare": "states"}).about.compare == ["states"]


def test_a_config_builds_on_the_one_it_extends(tmp_path):
    quickstart = Path(__file__).parents[1] / "tune_configs" / "quickstart.yaml"
    (tmp_path / "mine.yaml").write_text(
        f"extends: {quickstart}\nsettings: {{trial_episodes: 9}}\nseeds: {{count: 2}}\n"
    )
    runs = [run.settings for run in load_grid(tmp_path / "mine.yaml", {}).runs]
    assert {(run.task, run.trial_episodes, run.seed) for run in runs} == {("tiger", 9, 1000), ("tiger", 9, 1001)}


@given(st.integers(1, 300), st.integers(1, 40))
def test_packs_hold_every_run_once_and_keep_the_runs_of_one_fit_together(seeds, slots):
    runs = load_grid({"task": "inventory", "grid": {"domain": ["a", "far"], "beta": [1, 2]}, "seeds": seeds}, {}).runs
    packs = sweeping.pack(runs, slots)
    assert [run for each in packs for run in each] == runs
    assert sum(len({run.fit_config for run in each}) for each in packs) == 2 * seeds
    assert len(packs[-1]) == 2


@given(st.data())
def test_a_damaged_config_is_read_or_refused(tmp_path, data):
    words = re.split(r"(\W)", data.draw(st.sampled_from([SEARCH, yaml.safe_dump(DOOR)])))
    at = data.draw(st.integers(0, len(words)))
    words[at : at + data.draw(st.integers(0, 4))] = data.draw(
        st.lists(st.sampled_from([*words, "null", "1.5", "[]"]), max_size=3)
    )
    (tmp_path / "sweep.yaml").write_text("".join(words))
    with suppress(rayca.InputError):
        assert load_grid(tmp_path / "sweep.yaml", {}).runs


SEARCH = "task: var\ncases: [{beta: 1}]\ncompare: [beta]\nsearch: {space: {updates: {choice: [5, 9]}}}\nseeds: [4]\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: door\nsettings: {state: 3}", 'no key "state".\nDid you mean "states"'),
        ("task: door\ngrid: {states: [0]}", 'key "states"'),
        ("task: dor\nsettings: {trial_episodes: 4}", 'Did you mean "door"'),
        ("task: door\nsettings: {log_episodes: 4}", "a log needs an expert"),
        ("task: door\ntask: tiger", "line 2"),
        ("task: [door", "not YAML"),
        ("settings: {trial_episodes: 4}", "either task or data"),
        ("task: door\ngrid: {states: [1, 2, 3]}\nseeds: {count: 100000}", "300,000 runs"),
        ("extends: sweep.yaml", "circle"),
        ("task: var\nsearch: {space: {beta: {log_uniform: [0, 1]}}}", "above zero"),
        ("task: var\nsearch: {space: {beta: {uniform: [0, 1]}}}", "seed, 0, is among"),
        ("task: var\nsearch: {space: {caution: {uniform: [0, 1]}}}\nseeds: [1]", "Put it in a grid"),
        ("task: var\nsettings: {gpus: 1.5}", "a fraction of one GPU"),
        ("task: var\nsettings: {method: best}", '"acamda-flow", .*"augmented", .*"v-dqn"'),
        ("task: var\nsettings: {learner: planner}", "cannot take learner=planner"),
        ("task: var\nmetrics: [nowhere:Score]", "cannot be imported"),
        ("task: var\nreference: naive", "no run has the method"),
        (BOMB, "aliases"),
    ],
)
def test_a_mistake_in_a_config_is_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "sweep.yaml").write_text(text)
    with pytest.raises(rayca.InputError, match=message):
        rayca.sweep(tmp_path / "sweep.yaml", tmp_path / "out", serial=True)
    assert not (tmp_path / "out").exists()


PLANT = {"method": "d-mlp", "updates": 30, "learner": "none"}


@pytest.mark.parametrize(("file", "key"), [("trial", "trial_episodes"), ("log", "log_episodes")])
def test_a_structural_sweep_over_files_fits_as_many_episodes_as_it_is_told_to(tmp_path, file, key):
    table = rayca.collect("var", episodes=60).drop(columns="reward")  # learning a reward would take most of each run
    config = {"data": {file: table, "unconfounded": True}, "settings": PLANT}
    assert (
        rayca.sweep(config | {"grid": {key: [3, 20, None], "holdout": [0.25, 0.5]}}, tmp_path, serial=True)["errors"]
        == {}
    )
    found = rows(tmp_path).fillna({key: 0}).set_index([key, "holdout"]).sort_index()
    assert found["episodes"].tolist() == [45, 30, 3, 3, 20, 20]
    assert (found["samples"] == 50 * found["episodes"]).all()
    assert found["heldout_error"][3].min() > found["heldout_error"][0].max()
    with pytest.raises(rayca.InputError, match=f"{key} is 5000, but only 45"):
        rayca.sweep(config, tmp_path, serial=True, **{key: 5000})


def test_one_series_from_each_site_is_held_out_in_stretches(tmp_path):
    table = rayca.collect("var", episodes=3, horizon=400)
    rayca.sweep({"data": {"trial": table}, "settings": PLANT}, tmp_path, serial=True)
    assert rows(tmp_path)["samples"].tolist() == [900]
    assert rows(tmp_path)["heldout_error"][0] < 0.8


@pytest.mark.usefixtures("brief")
def test_a_run_of_a_sweep_is_the_fit_of_its_data_with_its_interval(tmp_path):
    settings = {"updates": 30, "learner_steps": 2000, "ensemble": 2, "method": "p-mlp", "horizon": 50}
    rayca.sweep(
        {"task": "var", "settings": settings | {"steps": 900}, "keep": True, "seeds": [5]}, tmp_path, serial=True
    )
    fitted, row = rayca.fit(trial=rayca.collect("var", steps=900, seed=5), seed=5, **settings), rows(tmp_path).iloc[0]
    assert rayca.load(tmp_path, run=row["run_id"]).summary == fitted.summary
    assert (row["imagined_low"], row["imagined_high"]) == fitted.findings.policy.limits
    assert row["covered"] == (row["imagined_low"] <= row["return"] <= row["imagined_high"])


def test_keeping_can_be_asked_for_later_and_changes_no_row(tmp_path):
    rayca.sweep(DOOR, tmp_path, serial=True, seeds=1)
    rayca.compact(tmp_path)
    before = rows(tmp_path)
    with pytest.raises(rayca.InputError, match="was not kept"):
        rayca.load(tmp_path, run=before["run_id"][0])
    assert [rayca.sweep(DOOR, tmp_path, serial=True, seeds=1, keep=True)["reused"] for _ in range(2)] == [0, 3]
    pd.testing.assert_frame_equal(rows(tmp_path), before)
    for run_id, earned in before[["run_id", "return"]].to_numpy():
        assert rayca.evaluate(rayca.load(tmp_path, run=run_id[:8]), "door")["return"] == earned
    with pytest.raises(rayca.InputError, match="no runs have an id"):
        rayca.load(tmp_path, run="../x")


def test_a_key_is_warned_of_only_if_no_run_uses_it(tmp_path):
    config = {"task": "var", "settings": {"beta": 2, "states": 3}, "grid": {"method": ["acamda", "d-mlp"]}}
    assert rayca.sweep(config, tmp_path, dry_run=True)["warnings"] == [
        'This sweep does not use the key "states", so it changes nothing.'
    ]
    trial = rayca.collect("door", episodes=20)
    notes = rayca.fit(trial=trial, method="augmented", forbid="a:b", beliefs=9).summary["warnings"]
    assert notes == ['augmented does not use the key "forbid", so it changes nothing.']


def test_only_a_sweep_over_files_is_told_that_its_seeds_share_them(tmp_path):
    (tmp_path / "one.pomdp").write_text(POMDP)
    config = {"settings": {"trial_episodes": 3, "preset": "single", "states": 1, "updates": 2}}
    rayca.sweep(config | {"task": str(tmp_path / "one.pomdp")}, tmp_path / "task", serial=True)
    rayca.sweep(config | {"data": {"trial": rayca.collect("door", episodes=9)}}, tmp_path / "files", serial=True)
    assert rayca.write_report(tmp_path / "task")["warnings"] == []
    assert "split the same files" in rayca.write_report(tmp_path / "files")["warnings"][0]
