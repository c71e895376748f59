"""Cells, sheets and files that would read well and mislead."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayca
from tests.studies import effect, episodes, holds, is_drug, refused, study, trial


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize(
    ("column", "low", "high", "codes"),
    [
        ("reward", 0, 2, [-999]),
        ("reward", 0, 2, [9] * 5),
        ("reward", 1, 6, [97, 98, 99]),
        ("reward", 1, 6, [-8, -9] * 9),
        ("reward", 1, 6, [8, 9] * 9),
        ("reward", 1, 6, [-1] * 9),
        ("reward", 0, 2, [-1] * 20),
        ("reward", 90, 160, [0] * 20),
        ("reward", 40, 70, [-1] * 9),
        ("reward", 100, 200, [1e6] * 4),
        ("obs", 18, 86, [99] * 6),
        ("obs", 18, 86, [999.9]),
        ("action", 0, 2, [-99] * 3),
    ],
)
def test_a_code_for_a_missing_value_never_becomes_data(column, low, high, codes, rng):
    rows = trial().assign(**{column: np.append(codes, rng.integers(low, high, 600 - len(codes)))})
    refused(f'--missing "{column}=', trial=rows)
    named = rayca.read(rows, missing=[f"{column}={code:g}" for code in codes], drop_incomplete=True)
    assert np.nanmax(np.abs([*named.rewards, *named.observations.ravel()])) < max(high, 5)
    assert len(rayca.read(rows, missing=f"{column}=")) == 600


def test_values_that_only_look_like_codes_are_data(rng):
    for values in ([-1, 0, 1], [0, 99], [-100, -1, 10], range(100), range(-9, 10), [*[0] * 10, *range(990, 1000)]):
        assert len(rayca.read(trial().assign(reward=rng.choice(values, 600)))) == 600


@pytest.mark.parametrize(
    "last",
    [{"action": "TOTAL:"}, {"action": "drug Total"}, {"id": "Mean", "reward": 0.5}, {"id": "Summa", "action": "drug"}],
)
def test_a_row_of_totals_is_refused(last):
    rows = trial().assign(id=[f"p{at}" for at in range(600)], reward=lambda rows: 1 * (rows["reward"] > 0))
    last = last | {"reward": rows["reward"].mean().round(2)} if "reward" in last else last
    total = pd.DataFrame([{"reward": rows["reward"].sum()} | last])
    refused("row 600.* total", trial=pd.concat([rows, total]), drop_incomplete=True)
    assert len(rayca.read(rows.replace({"drug": "total", "p599": "Mean", "p0": "Total"}))) == 600


def test_a_rounded_mean_of_rewards_that_hardly_vary_is_refused(rng):
    rows = trial().assign(id=[f"p{at}" for at in range(600)], reward=rng.normal(100.3, 1, 600))
    mean = pd.DataFrame([{"id": "Mean", "reward": 100}])
    refused("row 600.* total", trial=pd.concat([rows, mean]), drop_incomplete=True)


@pytest.mark.parametrize(("column", "values", "text"), [("obs", 30, "<5"), ("obs", 4, "?"), ("action", 3, "2mg")])
def test_one_stray_text_does_not_retype_a_column(column, values, text, rng):
    rows = trial().assign(**{column: [text, *map(str, rng.integers(values, size=599))]})
    refused("row 0.* is not a number", trial=rows)


def test_grades_and_a_word_that_begins_every_episode_are_labels(rng):
    grades = rayca.read(trial().assign(obs=rng.choice(["0", "1", "2", "3+"], 600)))
    assert grades.schema.observations[0].labels == (0, 1, 2, "3+")
    rows = pd.concat([episodes(30, 20), trial()], axis=1)
    rows["obs"] = np.where(rows["t"] == 0, "start", rng.integers(20, size=600).astype(str))
    assert len(rayca.read(rows).schema.observations[0].labels) == 21


@pytest.mark.parametrize("calendar", ["Mon Tue Wed Thu Fri", "Sun Mon Tue Wed Thu", "holiday", "numbers"])
def test_days_on_which_nobody_works_cut_no_episode_and_a_missed_working_day_does(calendar):
    rows = pd.concat([episodes(40, 15), trial()], axis=1)
    week = calendar if " " in calendar else "Mon Tue Wed Thu Fri"
    days = pd.bdate_range(
        "2025-04-07", periods=30, freq="C", weekmask=week, holidays=["2025-04-21"] * (calendar == "holiday")
    )
    days = days[rows["t"] + rows["episode"] % 9]
    rows["t"] = (days - days[0]).days if calendar == "numbers" else days.strftime("%Y-%m-%d")
    assert (len(rayca.read(rows)), len(rayca.read(rows.drop(index=7)))) == (40, 41)


def test_no_interval_leaves_the_outcomes_range():
    rows = study(np.arange(40) % 2, 1 * (np.arange(40) > 0))
    fitted = rayca.fit(trial=rows)
    said = rayca.assess(fitted, trial=study(np.arange(60) % 2, 1 * (np.arange(60) != 5)))
    found = fitted.summary
    for value in (
        found["policy"],
        found["status_quo"],
        found["trial_value"],
        *found["actions"].values(),
        said["policy"],
    ):
        assert 0 <= value["low"] <= value["high"] <= 1


def test_what_is_paid_only_at_an_episodes_end_is_possible_only_once(rng):
    rows = episodes(40, 3).assign(action=rng.integers(2, size=120), terminated=lambda rows: rows["t"] == 2)
    found = rayca.fit(trial=rows.assign(reward=rows["terminated"] * np.sign(rows["episode"] - 0.5)), states=2).summary
    assert (found["possible"], found["status_quo"]["high"]) == ({"low": -1, "high": 1}, 1)


# Workbooks


def book(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    return path


def test_a_sheet_with_more_cases_or_columns_is_asked_about_and_a_codebook_is_not(tmp_path):
    rows, codebook = trial(100), pd.DataFrame({"column": ["action", "reward"], "meaning": ["the arm", "the outcome"]})
    for other in (rows[:3], pd.DataFrame({"severity": range(100)})):
        file = book(tmp_path / "two.xlsx", first=rows, more=other)
        refused('the sheet "more"', trial=file)
        assert rayca.check(trial=file, ignore="more")["episodes"] == 100
    assert len(rayca.read(book(tmp_path / "notes.xlsx", first=rows, notes=codebook))) == 100
    assert len(rayca.read(book(tmp_path / "second.xlsx", notes=codebook, data=rows), sheet="Data")) == 100


# Folders of Parquet files


def folder_of(path, *frames):
    for at, frame in enumerate(frames):
        pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), path / f"part-{at}.parquet")
    return path


def test_the_sample_of_a_large_folder_is_uniform(tmp_path, rng):
    rows = trial(40_000).assign(reward=(rng.random(40_000) < 0.1) * rng.integers(1, 1600, 40_000))
    folder_of(tmp_path, *(rows[at::8] for at in range(8)))
    found = rayca.fit(tmp_path, unconfounded=True, sample_rows=4000).summary
    assert found["status_quo"]["estimate"] == pytest.approx(
        rows["reward"].mean(), abs=3 * rows["reward"].std() / 4000**0.5
    )
    assert found["data"]["trial_episodes"] == 40_000


def test_a_sampled_folder_is_reviewed_and_knows_an_action_that_its_sample_lacks(tmp_path, rng):
    rows = trial(8000)
    rows.loc[5, "action"] = "surgery"
    assert (
        "surgery"
        in rayca.fit(folder_of(tmp_path, rows[:4000], rows[4000:]), unconfounded=True, sample_rows=200).summary[
            "actions"
        ]
    )
    rows = rows.assign(severity=is_drug(rows) + rows["reward"] + rng.normal(size=8000))
    with pytest.raises(rayca.InputError, match='"severity"'):
        rayca.fit(folder_of(tmp_path, rows[:4000], rows[4000:]), unconfounded=True, sample_rows=2000)


def test_files_whose_types_widen_lose_no_value(tmp_path):
    whole, halves = trial(200).round().astype({"reward": "int8", "action": "category"}), trial(200, seed=1)
    read = rayca.read(folder_of(tmp_path, whole.assign(note=1), halves.assign(note="text", other=1)))
    assert read.rewards.tolist() == [*whole["reward"], *halves["reward"]]


@pytest.mark.parametrize("sample_rows", [100, 10**6])
def test_files_that_disagree_about_a_used_column_are_refused(tmp_path, sample_rows):
    first, second = trial(), trial(seed=1)
    for other, message in ((first.assign(reward=True), "its type is"), (first.assign(obs=0.5), 'no column "obs"')):
        for frames in ((other, second), (second, other)):
            with pytest.raises(rayca.InputError, match=message):
                rayca.fit(folder_of(tmp_path, *frames), sample_rows=sample_rows)


def test_a_table_that_keeps_its_deleted_files_is_refused_and_so_is_its_partition(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    (part := tmp_path / "day=1").mkdir()
    folder_of(part, trial())
    for source in (tmp_path, part):
        refused("Delta table", trial=source)


def test_a_partitioned_folder_gives_the_answer_of_its_rows(tmp_path):
    trial(effect=1).to_parquet(tmp_path, partition_cols=["action"])
    assert holds(effect(trial=tmp_path), 1)


def test_a_scored_file_keeps_negative_numbers_as_numbers(cli):
    rayca.fit(trial=trial(), out="fit")
    pd.DataFrame({"balance": ["-12.5", "+3", "-1e3", "-2+3"]}).to_csv("cases.csv", index=False)
    cli("predict", "fit", "cases.csv", "--out", "scored.csv")
    assert list(pd.read_csv("scored.csv", dtype=str)["balance"]) == ["-12.5", "+3", "-1e3", " -2+3"]
