"""What `report` writes, and that users' text stays text wherever it appears."""

import html
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import mathtext
from scipy import stats

import rayca
from rayca.experiment.columns import measured_columns, schema_of
from rayca.experiment.results import write_row
from rayca.experiment.run import run_keys
from rayca.report import interval_figure, tables
from rayca.report.curves import learning_curves
from rayca.report.statistics import mean_interval, rank_biserial, size_to_reach
from rayca.report.study import Study
from tests.systems import simulate
from tests.test_sweep import DOOR, rows

NAMES = ["<script>", "=1+1", "$x_1$", "[red]", "../x"]


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30))
def test_the_interquartile_mean_is_scipys(values):
    assert mean_interval(np.array(values), trim=0.25)[0] == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-9)


def test_the_bootstrap_interval_is_scipys():
    values = np.random.default_rng(0).exponential(size=40)
    theirs = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert mean_interval(values)[1:] == pytest.approx(tuple(theirs), abs=0.03)


def test_the_effect_size_is_the_signed_share_of_the_ranks():
    assert rank_biserial(np.array([3.0, -1, 2, 4]), np.zeros(4)) == pytest.approx((9 - 1) / 10)


@pytest.mark.parametrize(("goal", "size"), [(-1, 4), (5, 8), (10, 16), (11, None)])
def test_the_size_that_reaches_a_goal_is_interpolated_in_log_size(goal, size):
    assert size_to_reach(np.array([4, 16, 64]), np.array([0, 10, 9]), goal) == pytest.approx(size)


def test_a_report_over_both_sizes_writes_every_figure_and_table_and_survives_compaction(tmp_path):
    sizes = [4, 16, 64]
    rayca.sweep(DOOR, tmp_path, serial=True, seeds=3, log_episodes=sizes, trial_episodes=sizes)
    before = rows(tmp_path)
    assert (rayca.compact(tmp_path), len(list((tmp_path / "results").iterdir()))) == (81, 1)
    pd.testing.assert_frame_equal(rows(tmp_path), before)
    assert rayca.sweep(DOOR, tmp_path, dry_run=True, seeds=4, log_episodes=sizes, trial_episodes=sizes)["reused"] == 81
    result = rayca.write_report(tmp_path)
    figures = {f"{name}.{kind}" for name in ("return", "js") for kind in ("png", "pdf")}
    written = {f"{name}.{kind}" for name in ("summary", "tests", "saved") for kind in ("csv", "md", "tex")}
    assert {path.name for path in Path(result["files"]).iterdir()} == figures | written
    keys = ["log_episodes", "trial_episodes", "method"]
    summary = pd.read_csv(Path(result["files"], "summary.csv")).query("metric == 'js'").set_index(keys)["mean"]
    assert summary.to_dict() == pytest.approx(before.groupby(keys)["js"].mean().to_dict())
    assert "too few seeds" in result["warnings"][0]


def test_a_figure_says_when_it_leaves_settings_out(tmp_path):
    config = {"task": "door", "settings": {"preset": "single", "method": "no-obs", "updates": 2}, "seeds": 1}
    for most, note in ((24, ""), (25, "The first 24 of 25 settings; the tables hold them all.")):
        rayca.sweep(config, tmp_path, serial=True, trial_episodes=[4, 8], states=list(range(1, most + 1)))
        assert learning_curves(Study.load([tmp_path]), "return").get_supxlabel() == note


def test_settings_can_be_compared_as_methods_are(tmp_path):
    rayca.sweep(DOOR | {"compare": ["states"]}, tmp_path, serial=True, method="naive", states=[1, 4])
    test = rayca.compare(tmp_path).query("metric == 'js'").iloc[0]
    assert (test["method"], test["baseline"], test["n"]) == ("naive, states=1", "naive, states=4", 7)


@pytest.fixture
def _no_mathematics(monkeypatch):
    monkeypatch.setattr(
        mathtext.MathTextParser, "parse", lambda *_, **__: pytest.fail("a label was read as mathematics")
    )


def assert_plain(printed, page):
    text = Path(page).read_text()
    assert "<script>" not in text
    assert all(name in printed and html.escape(name) in text for name in NAMES)


@pytest.mark.usefixtures("_no_mathematics")
def test_odd_labels_stay_text_in_a_latent_fit_its_check_and_its_export(cli):
    pd.DataFrame({"action": NAMES * 8, "$r_1$": np.resize([0, 1, 1], 40)}).to_csv("trial.csv", index=False)
    flags = "--trial", "trial.csv", "--reward", "$r_1$"
    assert_plain(cli("fit", *flags, "--out", "out").out, "out/report.html")
    assert_plain(cli("check", *flags).out, "out/report.html")
    cli("export", "out", "--out", "model.pomdp")
    assert cli("solve", "model.pomdp", "--json").json["actions"] == 5
    assert sorted(path.name for path in Path().iterdir()) == ["model.pomdp", "out", "trial.csv"]


@pytest.mark.usefixtures("_no_mathematics")
@pytest.mark.usefixtures("brief")
def test_odd_column_names_stay_text_in_a_graph_and_its_counterfactuals(cli):
    simulate(lambda state, action, noise: 0.8 * state + action + noise, NAMES, 0, episodes=20).to_csv(
        "plant.csv", index=False
    )
    flags = "--obs", ",".join(NAMES)
    assert_plain(
        cli("fit", "--trial", "plant.csv", *flags, "--set", "updates=20", "--out", "out").out, "out/report.html"
    )
    cli("augment", "out", "plant.csv", "--out", "more.csv")
    assert " =1+1" in pd.read_csv("more.csv")
    assert [column.name for column in rayca.read("more.csv", obs=NAMES).schema.observations] == NAMES


def test_odd_text_stays_text_in_exported_tables():
    files = {
        kind: content.decode() for kind, content in tables.as_files(pd.DataFrame({"task": [*NAMES, "a|b"]})).items()
    }
    assert "\n =1+1\n" in files["csv"]
    assert all(f"| {cell} |" in files["md"] for cell in (r"\<script\>", r"\$x_1\$", r"\[red\]", r"a\|b"))
    assert all(cell in files["tex"] for cell in (r"\$x\_1\$", r"\textless{}script", "{[}red"))


def test_the_outcome_follows_the_ranks_as_the_p_value_does(tmp_path):
    lead = np.append(np.linspace(1, 2, 18), [-50, -60])  # 18 wins of 20, and a mean below zero
    schema = schema_of(run_keys(), measured_columns())
    for seed, gain in enumerate(lead):
        for method, score in (("augmented", gain), ("naive", 0.0)):
            row = {"run_id": f"{method}{seed}", "task": "door", "method": method, "seed": seed, "return": score}
            write_row(tmp_path, row, schema)
    [test] = rayca.compare(tmp_path).to_dict("records")
    assert test["p_value"] == pytest.approx(stats.wilcoxon(lead).pvalue)
    assert (test["mean_difference"] < 0, test["outcome"]) == (True, "better")


def written(folder, cases):
    """Write ten seeds of each case. Its `return` rises with the seed."""
    schema = schema_of(run_keys(), measured_columns())
    for (at, case), seed in product(enumerate(cases), range(1, 11)):
        row = {"run_id": f"{at}-{seed}", "task": "door", "seed": seed, "minimise": False}
        write_row(folder, row | case | {"return": case["return"] * seed}, schema)


def test_a_higher_return_is_worse_only_in_the_cells_that_minimise(tmp_path):
    methods = {"method": "augmented", "return": 2}, {"method": "naive", "return": 1}
    written(tmp_path, [each | {"minimise": flag} for flag in (False, True) for each in methods])
    assert rayca.compare(tmp_path)["outcome"].tolist() == ["better", "worse"]


@pytest.mark.parametrize("by", [None, "family"])
def test_two_families_of_one_baseline_are_rivals(tmp_path, by):
    families = {"family": "latent", "return": 2}, {"family": "sequence", "return": 1}
    written(tmp_path, [each | {"method": "no-obs"} for each in families])
    [test] = rayca.compare(tmp_path, by=by).to_dict("records")
    assert (test["method"], test["baseline"]) == ("no-obs, family=latent", "no-obs, family=sequence")


def test_the_figure_of_a_fit_that_minimises_draws_its_cheapest_actions(monkeypatch):
    actions = np.arange(600) % 10
    costs = actions + np.random.default_rng(0).normal(0, 0.1, 600)
    found = rayca.fit(trial=pd.DataFrame({"action": actions, "reward": costs}), minimise=True).findings
    monkeypatch.setattr(interval_figure, "as_png", lambda figure: figure.axes[0].get_yticklabels())
    drawn = [label.get_text() for label in interval_figure.interval_figure(found)]
    assert drawn == ["the policy", *(f"always {action}" for action in range(8))]


def test_seeds_are_called_missing_only_where_a_run_is():
    whole = Study.load([Path(__file__).parents[1] / "analysis" / "results" / "hidden_values"])
    whole.rows.loc[1, "gain_adopted"] = np.nan  # as for a run with no real gain
    assert whole.warnings == []
    assert "seeds lack" in Study(whole.rows.iloc[1:], whole.errors, whole.about).warnings[0]
