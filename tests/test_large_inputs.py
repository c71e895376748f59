"""An input that is read part by part gives what it gives in memory."""

import numpy as np
import pandas as pd
import pytest

import rayca
from tests.studies import episodes, holds, study, trial
from tests.test_effects import patients

ROWS, SAMPLE = 24_000, 3000


def by_date(frame, path, days):
    frame.assign(day=days).to_parquet(path, partition_cols=["day"], index=False)
    return path


def width(value):
    return value["high"] - value["low"]


def agree(ours, theirs, within=0.25):
    """Both are estimates from the same rows, so they differ by a part of the interval's width."""
    assert width(ours) == pytest.approx(width(theirs), rel=within)
    assert ours["estimate"] == pytest.approx(theirs["estimate"], abs=within * width(theirs))


def cases(kind):
    rng = np.random.default_rng(0)
    severity, clinic = rng.normal(size=ROWS), rng.integers(60, size=ROWS)
    chance = 1 / (1 + np.exp(-severity)) if kind == "adjusted" else 0.3
    treated = rng.random(60)[clinic] < 0.5 if kind == "clustered" else rng.random(ROWS) < chance
    reward = severity + treated * (0.3 + severity) + rng.normal(size=ROWS)
    frame = pd.DataFrame({"obs": severity, "action": np.where(treated, "drug", "placebo"), "reward": reward})
    if kind == "clustered":
        return frame.assign(clinic=clinic, reward=reward + 0.3 * rng.normal(size=60)[clinic]), {"cluster": "clinic"}
    if kind == "weighted":
        return frame.assign(share=np.exp(severity / 2)), {"weight": "share"}
    return frame, {"cost": "drug=0.1"} if kind == "charged" else {}


@pytest.mark.parametrize("kind", ["adjusted", "charged", "clustered", "weighted"])
def test_the_intervals_of_one_decision_use_every_row(tmp_path, kind):
    frame, flags = cases(kind)
    folder = by_date(frame, tmp_path, frame["action"] + pd.qcut(frame["obs"], 4, labels=False).astype(str))
    flags |= {"unconfounded": True, "ignore": "day"}
    ours, theirs = rayca.fit(folder, sample_rows=SAMPLE, **flags).summary, rayca.fit(folder, **flags).summary
    assert ours["data"] == theirs["data"]
    agree(ours["status_quo"], theirs["status_quo"], within=0.05)
    agree(ours["effects"][0], theirs["effects"][0])
    for key in ("policy", "improvement"):
        agree(ours[key], theirs[key])


def test_a_confounded_log_gives_its_own_mean_and_bounds_however_rare_its_extremes(tmp_path):
    log, trial = patients(ROWS, 0, chosen=True), patients(300, 1)
    log.loc[7, "reward"] = 40_000
    folder = by_date(log, tmp_path, np.arange(ROWS) // 4000)
    ours = rayca.fit(folder, trial, sample_rows=SAMPLE).summary
    assert ours["status_quo"]["estimate"] == pytest.approx(log["reward"].mean())
    checked, whole = rayca.check(folder, trial, sample_rows=SAMPLE), rayca.check(folder, trial)
    for name, bounds in whole["bounds"].items():
        assert ours["bounds"][name] == pytest.approx(bounds)
        assert checked["bounds"][name] == pytest.approx(bounds)


@pytest.fixture(scope="module")
def straddling(tmp_path_factory):
    """Episodes of unequal length, each of which runs over several days."""
    log = rayca.collect("tiger", episodes=1500, horizon=6, expert="noisy_good")
    log = log[log["t"] < 3 + log["episode"] % 5]
    return log, by_date(log, tmp_path_factory.mktemp("log"), log["episode"] // 400 + log["t"])


def test_episodes_across_files_are_counted_and_valued_whole(straddling):
    (log, folder), trial = straddling, rayca.collect("tiger", episodes=20, horizon=6)
    flags = {"ignore": "day", "sample_rows": 1500}
    ours, theirs = rayca.check(folder, trial, **flags), rayca.check(log, trial)
    for key in ("rows", "episodes", "data", "horizon", "terminated", "coverage"):
        assert ours[key] == theirs[key]
    quick = {"preset": "single", "states": 2, "updates": 8}
    fitted = rayca.fit(log, trial, **quick)
    agree(rayca.fit(folder, trial, **flags, **quick).summary["status_quo"], fitted.summary["status_quo"], 0.1)


def test_a_large_trial_and_a_large_log_are_assessed_by_every_row(tmp_path):
    trial, log = patients(ROWS, 2), patients(ROWS, 3, chosen=True)
    files = [by_date(each, tmp_path / str(at), each["action"]) for at, each in enumerate((trial, log))]
    fitted = rayca.fit(trial=patients(300, 1), sample_rows=SAMPLE)
    ours = rayca.assess(fitted, trial=files[0], log=files[1], ignore="day")
    theirs = rayca.assess(fitted, trial=trial, log=log)
    assert ours["episodes"] == ROWS
    assert ours["effective_episodes"] == pytest.approx(theirs["effective_episodes"], rel=0.02)
    for key in ("policy", "status_quo", "improvement"):
        agree(ours[key], theirs[key], 0.1)


def test_a_folder_is_scored_into_a_folder_or_not_at_all(tmp_path, monkeypatch, cli):
    monkeypatch.setattr("rayca.data.stock._PART_CELLS", 1000)
    fitted, cases = rayca.fit(trial=patients(300, 1), out="fit"), patients(2000, 2).drop(columns=["action", "reward"])
    folder = by_date(cases, tmp_path / "cases", np.arange(2000) // 500)
    assert cli("predict", "fit", folder, "--out", "scored/", "--json").json["rows"] == 2000
    pd.testing.assert_frame_equal(pd.read_parquet("scored").drop(columns="day"), fitted.predict(cases))
    assert "not empty" in cli("predict", "fit", folder, "--out", "scored/").err
    [last], column = (folder / "day=3").iterdir(), cases.select_dtypes(float).columns[0]
    pd.read_parquet(last).assign(**{column: np.inf}).to_parquet(last)
    assert f"{last.name}, row 1" in cli("predict", "fit", folder, "--out", "again/").err
    assert not list(tmp_path.glob("again/*"))


def test_a_confounder_that_only_all_the_rows_show_is_refused_and_a_harmless_column_is_not(tmp_path):
    rng = np.random.default_rng(0)
    severity, age = rng.integers(2, size=(2, 100_000))
    treated = rng.random(100_000) < 0.48 + 0.04 * severity
    rows = study(treated, 2 * severity + 2 * age + rng.normal(size=100_000), severity=severity, age=age)
    folder = by_date(rows, tmp_path, np.arange(100_000) // 20_000)
    rayca.check(folder, unconfounded=True, sample_rows=1000)
    with pytest.raises(rayca.InputError, match=r'"severity": it predicts the action[^\n]*answer.\n'):
        rayca.fit(folder, unconfounded=True, sample_rows=1000)
    [effect] = rayca.fit(folder, unconfounded=True, obs="severity", sample_rows=1000).summary["effects"]
    assert holds(effect, 0)


def test_arms_that_lose_a_little_more_are_seen_in_all_the_rows_and_a_day_may_be_pending(tmp_path):
    rng = np.random.default_rng(0)
    treated, died = rng.random((2, 100_000)) < [[0.5], [0.1]]
    lost = (rng.random(100_000) < 0.03 + 0.1 * (treated & died)) | (np.arange(100_000) >= 99_000)
    folder = by_date(study(treated, np.where(lost, np.nan, died)), tmp_path, np.arange(100_000) // 33_000)
    flags = {"trial": folder, "drop_incomplete": True, "minimise": True}
    ours, theirs = rayca.fit(sample_rows=2000, **flags).summary, rayca.fit(**flags).summary
    assert (ours["advice"], ours["warnings"][0]) == ("test", theirs["warnings"][0])
    agree(ours["effects"][0], theirs["effects"][0])


def test_a_few_very_long_episodes_are_read_whole(tmp_path):
    rows = pd.concat([episodes(4, 1000), trial(4000)], axis=1)
    assert rayca.check(by_date(rows, tmp_path, rows["t"] // 500), sample_rows=500)["episodes"] == 4
