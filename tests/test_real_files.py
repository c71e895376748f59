"""Tables as trials and plants save them."""

import shlex

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import rayca
from rayca.core.formula import Formula
from rayca.core.types import Column

TRIAL = pd.DataFrame({"obs_age": [31.5, 47, 62, 58], "action": ["drug", "placebo"] * 2, "reward": [1.0, 0, 0, 1]})


def warned(episodes):
    return " ".join(episodes.warnings)


def saved(tmp_path, text, name="file.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def series(times, **more):
    return pd.DataFrame({"t": times, "obs": np.arange(len(times)) % 7 + 0.5, "action": "a", "reward": 1.0, **more})


# What is not used


def test_the_flags_that_a_warning_suggests_take_every_unused_column(cli):
    table = pd.DataFrame({"episode_id": np.arange(12) // 3, "step": np.arange(12) % 3, "Obs Age": 40, "it's": 1})
    table.assign(action=["a", "b"] * 6, reward=np.arange(12), done=table["step"] == 2).to_csv("t.csv", index=False)
    note = cli("check", "--trial", "t.csv", "--json").json["warnings"][0]
    assert '"episode_id", "step", "Obs Age", "it\'s", "done" are not used' in note
    flags = shlex.split(note.split("mean ")[1].split("?")[0] + " " + note.split("as in ")[1][:-1])
    mended = cli("check", "--trial", "t.csv", *flags, "--json").json
    assert (mended["episodes"], mended["terminated"]) == (4, 4)
    assert list(mended["data"]["observations"]) == ["Obs Age", "it's"]
    assert not any("not used" in each for each in mended["warnings"])


def test_two_files_with_the_same_spare_column_get_one_warning():
    both = TRIAL.assign(note="x")
    assert sum('"note" is not used' in each for each in rayca.check(both, both)["warnings"]) == 1


# Missing values


@pytest.mark.parametrize("code", ["NA", ".", "N/A", "NaN"])
def test_a_missing_value_is_no_action_label_or_site(code):
    with pytest.raises(rayca.InputError, match=r'row 1, column "action": .* is a missing value'):
        rayca.read(TRIAL.assign(action=["drug", code, "drug", "placebo"]))
    with pytest.raises(rayca.InputError, match="does not say where the row belongs"):
        rayca.read(TRIAL.assign(domain=["EU", code, "EU", "EU"]))
    episodes = rayca.read(TRIAL.assign(obs_age=["31", code, "62", "58"], obs_sex=["f", "m", code, "m"]))
    assert episodes.schema.observations == (Column("obs_age"), Column("obs_sex", ("f", "m")))
    np.testing.assert_array_equal(episodes.observations[::2], [[31, 0], [np.nan, 1], [62, np.nan], [58, 1]])


def test_wide_digits_are_numbers_and_a_stray_word_among_numbers_is_refused():
    wide = TRIAL.astype(str).replace({"31.5": "\uff13\uff11\uff0e\uff15"})
    assert rayca.read(wide).fingerprint() == rayca.read(TRIAL).fingerprint()
    stray = TRIAL.assign(obs_age=["#DIV/0!", "47", "62", "58"])
    with pytest.raises(rayca.InputError, match='"#DIV/0!" is not a number'):
        rayca.read(stray)
    assert rayca.read(stray, missing="#DIV/0!").schema == rayca.read(TRIAL).schema


def test_na_can_be_kept_as_a_label_and_sodium_always_is():
    episodes = rayca.read(TRIAL.assign(action=["NA", "EU"] * 2), missing="")
    assert episodes.schema.actions[0].labels == ("EU", "NA")
    assert [row["action"] for row in rayca.check(trial=episodes)["coverage"]] == ["EU", "NA"]
    assert rayca.read(TRIAL.assign(action=["Na", "none"] * 2)).schema.actions[0].labels == ("Na", "none")


def test_codes_hold_in_every_column_or_in_the_one_named_and_never_in_a_key(tmp_path):
    text = "episode;obs_a;obs_b;obs_c;action;reward\n99;-999,0;99;Unknown;a;1\n-999;99;-999;x;b;0,5\n"
    episodes = rayca.read(saved(tmp_path, text), missing="-999,unknown,obs_b=99")
    assert len(episodes) == 2
    assert sorted(np.nan_to_num(episodes.observations[::2], nan=-1).tolist()) == [[-1, -1, -1], [99, -1, 0]]
    with pytest.raises(rayca.InputError, match='no column "age" for --missing'):
        rayca.read(TRIAL, missing="age=99")


def test_a_sentinel_is_refused_and_once_named_no_longer_decides_the_trial():
    rng = np.random.default_rng(0)
    trial = pd.DataFrame({"action": np.arange(400) % 2, "reward": rng.normal(50, 5, 400).round()})
    trial["reward"] += 3 * trial["action"]
    trial.loc[1:11:2, "reward"] = -999
    with pytest.raises(rayca.InputError, match="-999 is in 6 of the cells"):
        rayca.read(trial)
    effect = rayca.fit(trial=trial, missing=-999, drop_incomplete=True).findings.effects[0]
    means = trial[trial["reward"] > 0].groupby("action")["reward"].mean()
    assert effect.estimate == pytest.approx(means[0] - means[1], abs=0.05)
    assert "1000000000 is in 1 of" in warned(rayca.read(trial[12:].assign(reward=[1e9, *trial["reward"][13:]])))


@pytest.mark.parametrize(("lost", "differ"), [((4, 5), False), ((1, 15), True)])
def test_incomplete_rows_are_counted_by_arm(lost, differ):
    trial = pd.DataFrame({"action": ["a"] * 50 + ["b"] * 50, "reward": 1.0})
    trial.loc[[*range(lost[0]), *range(50, 50 + lost[1])], "reward"] = np.nan
    with pytest.raises(rayca.InputError, match="--drop-incomplete"):
        rayca.read(trial)
    episodes = rayca.read(trial, drop_incomplete=True)
    assert len(episodes) == 100 - sum(lost)
    assert f'"a" {lost[0]} of 50, "b" {lost[1]} of 50' in warned(episodes)
    assert (stats.fisher_exact([lost, [50 - each for each in lost]]).pvalue < 0.05) == differ
    assert ("The arms differ" in warned(episodes)) == differ


def test_an_incomplete_episode_goes_whole_and_a_final_observation_is_not_incomplete(tmp_path):
    text = "episode,t,obs,action,reward\n2,1,x,a,NA\n1,0,x,a,1\n2,0,x,b,5\n1,1,y,,\n3,0,x,,\n3,1,x,a,2\n"
    episodes = rayca.read(saved(tmp_path, text), drop_incomplete=True)
    assert (episodes.rewards.tolist(), episodes.observations.ravel().tolist()) == ([1], [0, 1])
    assert "2 of 3 episodes" in warned(episodes)
    with pytest.raises(rayca.InputError, match="leaves none"):
        rayca.read(TRIAL.assign(reward=np.nan), drop_incomplete=True)


# Flags and kinds of action


@pytest.mark.parametrize("words", [(False, True), ("FALSE", "TRUE"), ("N", "Y"), ("no", "yes"), ("F", "T")])
def test_every_way_to_say_no_and_yes_is_one_pair(words):
    no, yes = words
    log = pd.DataFrame({"obs": [no, yes, yes], "action": [no, yes, yes], "reward": [no, no, yes]})
    found = rayca.check(log, pd.DataFrame({"obs": [1, 0, 0], "action": [1, 0, 0], "reward": [1, 0, 1]}))
    assert [(row["log"], row["trial"]) for row in found["coverage"]] == [(1, 2), (2, 1)]
    episodes = rayca.read(log)
    assert episodes.rewards.tolist() == [0, 0, 1]
    assert [episodes.schema.observations[0].encode(each) for each in (0, True)] == [0, 1]


def test_letters_from_different_pairs_stay_apart():
    assert rayca.read(TRIAL.assign(action=["F", "N", "T", "Y"])).schema.actions[0].labels == ("F", "N", "T", "Y")


def test_an_unclear_kind_of_action_names_the_flag():
    offers = pd.DataFrame({"item_id": np.arange(80) % 40, "dose": np.arange(80) % 40, "reward": 1})
    assert rayca.read(offers, action="item_id").schema.actions[0].labels == tuple(range(40))
    assert "--action-kind discrete" in warned(rayca.read(offers, action="dose"))
    heater = series(range(40), action=[0, 25, 50, 100] * 10)
    assert "--action-kind continuous" in warned(rayca.read(heater))
    assert rayca.read(heater, action_kind="discrete").warnings == ()
    assert rayca.read(heater.drop(columns="t")).warnings == ()


def test_a_two_stage_trial_in_one_row_is_sent_to_its_flag():
    wide = pd.DataFrame({"a1": ["talk", "pill"], "a2": ["NA", "add"], "reward": [52, 46]})
    with pytest.raises(rayca.InputError, match="--stage"):
        rayca.read(wide, action="a1,a2", drop_incomplete=True)
    assert "--stage" in warned(rayca.read(wide.assign(a2="add"), action="a1,a2"))


# Times


@pytest.mark.parametrize(
    "form", ["%d %b %Y %H:%M", "%d-%b-%y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%B %d, %Y, %H:%M"]
)
def test_dates_that_have_one_reading_are_read(form):
    stamps = pd.date_range("2025-03-30 18:00", periods=30, freq="5h")
    episodes = rayca.read(series(stamps.strftime(form))[::-1])
    assert (episodes.observations[:30, 0] == np.arange(30) % 7 + 0.5).all()
    assert (len(episodes), episodes.warnings) == (1, ())


def test_an_ambiguous_date_names_the_flag_which_then_decides():
    table = series(["01/02/2025", "02/01/2025"])
    with pytest.raises(rayca.InputError, match=r"more than one way.\n.*--time-format"):
        rayca.read(table)
    assert rayca.read(table, time_format="%d/%m/%Y").observations[:2, 0].tolist() == [1.5, 0.5]
    assert rayca.read(table, time_format="%m/%d/%Y").observations[:2, 0].tolist() == [0.5, 1.5]
    with pytest.raises(rayca.InputError, match='not a time of the form "%Y"'):
        rayca.read(table, time_format="%Y")


@given(st.sets(st.integers(1, 58), max_size=25), st.sampled_from([1, 0.1, 3600]))
def test_the_transitions_are_the_pairs_of_rows_one_step_apart(lost, unit):
    kept = np.array([at for at in range(60) if at not in lost])
    episodes = rayca.read(series(kept * unit, obs=kept + 0.5))
    pairs = episodes.observations[episodes.row_of_step + 1] - episodes.observations[episodes.row_of_step]
    gaps = (np.diff(kept) > 1).sum()
    assert pairs[~np.isnan(pairs)].tolist() == [1] * (len(kept) - 1 - gaps)
    assert (f"{gaps} of {len(kept) - 1} cross a gap" in warned(episodes)) == bool(gaps)
    assert len(rayca.read(series(kept * unit), keep_gaps=True)) == 1


def test_a_final_observation_after_a_gap_is_not_what_the_last_action_led_to():
    table = series([0, 1, 2, 3, 9], action=[*"aaaa", None], reward=[1, 1, 1, 1, None])
    np.testing.assert_array_equal(rayca.read(table).observations[:, 0], [0.5, 1.5, 2.5, 3.5, np.nan])


def test_jitter_months_schedules_and_random_arrivals_cut_nothing():
    rng = np.random.default_rng(0)
    for times in (np.arange(99) + rng.uniform(-0.15, 0.15, 99), pd.date_range("2020", periods=40, freq="MS")):
        assert rayca.read(series(times)).warnings == ()
    visits = rayca.read(series([0, 7, 14, 90] * 10, episode=np.arange(40) // 4))
    assert (len(visits), visits.warnings) == (10, ())
    arrivals = rayca.read(series(rng.exponential(size=500).cumsum()))
    assert (len(arrivals), "uneven" in warned(arrivals)) == (1, True)


@pytest.mark.parametrize("with_times", [True, False])
def test_a_graph_needs_no_action(with_times):
    rng = np.random.default_rng(0)
    cause = rng.normal(size=400)
    table = pd.DataFrame({"obs_x": cause, "obs_y": np.roll(cause, 1) + 0.3 * rng.normal(size=400)})
    graph = rayca.discover(table.assign(t=range(400)) if with_times else table)
    assert [tuple(edge) for edge in graph.edges] == [("obs_x", "obs_y")]


# Other programs' files


def write_xls(table, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("trial")
    for row, cells in enumerate([list(table), *table.to_numpy().tolist()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(path)


WRITERS = {
    "trial.dta": lambda table, path: table.astype({"action": "category"}).to_stata(path, write_index=False),
    "trial.SAV": pyreadstat.write_sav,
    "trial.xpt": pyreadstat.write_xport,
    "trial.rds": lambda table, path: rdata.write_rds(path, table.astype({"action": object})),
    "trial.RData": lambda table, path: rdata.write_rda(path, {"trial": table.astype({"action": object}), "n": 4}),
    "trial.xls": write_xls,
    "text.xls": lambda table, path: table.to_csv(path, index=False),
    "text.dta": lambda table, path: table.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_programs_file_gives_the_clean_result_and_half_of_one_a_message(name, tmp_path):
    WRITERS[name](TRIAL, str(path := tmp_path / name))
    assert rayca.read(path).fingerprint() == rayca.read(TRIAL).fingerprint()
    if name.startswith("trial"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
        with pytest.raises(rayca.InputError, match=name):
            rayca.read(path)


@pytest.mark.parametrize(("name", "write"), [("a.sav", pyreadstat.write_sav), ("a.dta", pyreadstat.write_dta)])
def test_value_labels_name_actions_and_are_explained_where_codes_stay(name, write, tmp_path):
    meanings = {"action": {1: "placebo", 2: "drug"}, "reward": {0: "died", 1: "lived"}, "obs_age": {99: "refused"}}
    table = TRIAL.assign(action=[2.0, 1, 2, 1], obs_age=[31.5, 47, 99, 58])
    write(table, str(tmp_path / name), variable_value_labels=meanings)
    episodes = rayca.read(tmp_path / name)
    assert (episodes.schema, episodes.actions.tolist()) == (rayca.read(TRIAL).schema, [[0], [1], [0], [1]])
    assert '0 is "died", 1 is "lived"' in warned(episodes)
    assert '99 is "refused"' in warned(episodes)
    for code in ("refused", 99):
        assert np.isnan(rayca.read(tmp_path / name, missing=code).observations[4, 0])


@pytest.mark.parametrize("text", ['"action" "reward"\n"ann" "a" 1\n"bo" "b" 2\n', "action,reward\n1,a,1\n3,b,2\n"])
def test_the_row_names_of_r_shift_nothing(text, tmp_path):
    episodes = rayca.read(saved(tmp_path, text))
    assert (episodes.schema.actions[0].labels, episodes.rewards.tolist()) == (("a", "b"), [1, 2])
    assert "row name" in warned(episodes)


# Anything at all

CELLS = st.sampled_from(
    [
        *"012.ab ",
        "",
        "NA",
        "-999",
        "1e400",
        "2,5",
        '"',
        "Y",
        "none",
        "true",
        "3.5",
        "01/02/2025",
        "2025-01-01",
        "9" * 30,
    ]
)
NAMES = ["episode", "t", "obs", "obs_b", "action", "action_1", "reward", "terminated", "domain", "propensity", "x", ""]
FLAGS = {
    "missing": st.sampled_from(["", "-999", "a,1", "obs=2", "="]),
    "time_format": st.sampled_from(["%d/%m/%Y", "%", "%d%d", "%Q", ""]),
    "cluster": st.just("x"),
    "action_kind": st.sampled_from(["discrete", "continuous"]),
    **dict.fromkeys(("drop_incomplete", "one_step", "keep_gaps"), st.booleans()),
}


@st.composite
def tables(draw):
    """Each column keeps to a few cells, so that many tables get past the first checks."""
    header, rows = ["action", *draw(st.lists(st.sampled_from(NAMES), max_size=5, unique=True))], draw(st.integers(0, 7))
    kinds = st.lists(CELLS, min_size=1, max_size=3).map(st.sampled_from) | st.just(st.integers(0, 30).map(str))
    columns = [draw(st.lists(draw(kinds), min_size=rows, max_size=rows)) for _ in header]
    return "\n".join(map(draw(st.sampled_from(",;\t")).join, [header, *zip(*columns, strict=True)])).encode()


@settings(max_examples=600)
@given(tables() | st.binary(max_size=60), st.fixed_dictionaries({}, optional=FLAGS))
def test_any_file_gives_episodes_or_an_input_error(tmp_path, content, flags):
    (tmp_path / "any.csv").write_bytes(content)
    try:
        episodes = rayca.read(tmp_path / "any.csv", **flags)
    except rayca.InputError:
        return
    assert episodes.lengths.min() >= 1
    assert len(episodes.observations) - len(episodes) == len(episodes.actions) == episodes.lengths.sum()
    assert np.isfinite(episodes.rewards).all()
    assert np.isfinite(episodes.actions).all()


PIECES = [*"+-*/%()<,.`'\"[]1 \0é", "**", "==", "age", "sex", '"f"', "`age`", " and ", "not ", "max", "log", "9e999"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(max_size=12), st.sampled_from([1, 1, 90]))
def test_any_formula_gives_a_number_for_each_row_or_an_input_error(text, times):
    try:
        values = Formula(text * times, (Column("age"), Column("sex", ("f", "m"))))(np.array([[3, 0], [np.nan, 1]]))
    except rayca.InputError:
        return
    assert (values.shape, values.dtype) == ((2,), float)
