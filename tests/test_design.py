"""A study that is not what it seems gets the right answer, or a refusal that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import rayca
from tests.studies import by_group, effect, episodes, holds, is_drug, refused, study, trial


@pytest.fixture
def rng():
    return np.random.default_rng(1)


# Repeats


def joined(frame, rng, share=1.0):
    return frame.loc[frame.index.repeat(np.where(rng.random(len(frame)) < share, rng.integers(2, 6, len(frame)), 1))]


JOINS = {
    "no id": lambda once, rng: joined(once, rng),
    "a fifth of the rows": lambda once, rng: joined(once, rng, 0.2),
    "shuffled, with a column that differs": lambda once, rng: (
        joined(once, rng).assign(visit=lambda rows: range(len(rows))).sample(frac=1, random_state=0)
    ),
    "a yes or no, and an id": lambda once, rng: joined(
        once.assign(reward=once["reward"] > 0, who=[f"p{at}" for at in once.index]), rng
    ),
    "a yes or no, and coarse columns": lambda once, rng: joined(
        once.assign(reward=once["reward"] > 0, **{f"obs_{at}": rng.integers(9, size=len(once)) for at in range(4)}), rng
    ),
    "taken for episodes": lambda once, rng: joined(once.assign(episode=once.index), rng).assign(terminated=False),
}


@pytest.mark.parametrize("join", JOINS)
def test_rows_that_a_join_repeats_are_refused(join, rng):
    refused("repeats row", trial=JOINS[join](trial(300), rng))


def test_repeats_that_are_named_as_clusters_give_the_interval_of_the_patients():
    once = trial(300).assign(who=range(300))
    found, truth = effect(trial=once.loc[once.index.repeat(4)], cluster="who"), effect(trial=once)
    assert (found["low"], found["high"]) == pytest.approx((truth["low"], truth["high"]), abs=0.03)


def test_cases_in_both_the_log_and_the_trial_are_refused():
    log, cured = trial(2000), trial(400).assign(reward=lambda rows: rows["reward"] > 0)
    for one, other in ((log, log.sample(200, random_state=0)), (cured, cured.sample(frac=1, random_state=0))):
        refused("the same rows", one, other)


# Allocation that changes


def ramp(rng, count=2000):
    day = np.sort(rng.integers(60, size=count))
    return day, study(rng.random(count) < np.where(day < 30, 0.15, 0.5), day / 30 + rng.normal(size=count))


@pytest.mark.parametrize(
    ("name", "written", "flags"),
    [
        ("x", lambda day: day, {}),
        ("when", lambda day: (pd.Timestamp("2025") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y"), {}),
        ("when", lambda day: pd.Timestamp("2025") + pd.to_timedelta(day * 1440 + np.arange(len(day)) / 9, "min"), {}),
        ("wave", lambda day: np.where(day < 30, "pilot", "main"), {}),
        ("code", lambda day: [f"U{at:05}" for at in range(len(day))], {}),
        ("id", lambda day: np.arange(len(day)), {}),
        ("t", lambda day: day, {"one_step": True}),
    ],
)
def test_an_allocation_that_changes_with_time_is_refused_whatever_shows_the_time(name, written, flags, rng):
    day, rows = ramp(rng)
    refused(f'"{name}": it predicts', trial=rows.assign(**{name: written(day)}).sample(frac=1, random_state=0), **flags)


def test_the_order_of_the_rows_shows_it_too_and_naming_the_period_gives_the_right_answer(rng):
    day, rows = ramp(rng)
    refused("order of the rows", trial=rows)
    assert effect(trial=rows.assign(day=day), ignore="day")["low"] > 0.2
    assert holds(effect(trial=rows.assign(day=day), domain="day"), 0)


@pytest.mark.parametrize("given_as", ["files", "sites", "many sites", "many labels"])
def test_groups_with_their_own_allocation_give_the_regression_within_them(given_as):
    group, rows = by_group(4000, 400 if "many" in given_as else 2, effect=-0.3)
    named = rows.assign(place=[f"c{at}" for at in group])
    sources = {"trial": [rows[group == 0], rows[group == 1]]} if given_as == "files" else {"trial": named}
    flags = {"files": {}, "many labels": {"obs": "place", "assigned_by": "place"}}.get(given_as, {"domain": "place"})
    fitted = rayca.fit(**sources, **flags)
    within = pd.DataFrame({"x": 1.0 * is_drug(rows), "y": rows["reward"]})
    expected = stats.linregress(*(within - within.groupby(group).transform("mean")).to_numpy().T)
    found = fitted.findings.effects[0]
    assert found.estimate == pytest.approx(expected.slope, abs=expected.stderr)
    assert found.high - found.low == pytest.approx(2 * 1.645 * expected.stderr, rel=0.35)
    assert (fitted.predict(named)["recommended"] == "placebo").mean() > 0.9


@pytest.mark.parametrize(("count", "groups", "written"), [(600, 40, "c{}".format), (3000, 150, int)])
def test_small_clinics_in_a_log_leave_no_confounding_whether_they_are_named_or_numbered(count, groups, written):
    errors = []
    for seed in range(4):
        group, rows = by_group(count, groups, seed)
        found = effect(rows.assign(obs=[*map(written, group)]), unconfounded=True)
        errors.append(found["estimate"] / (found["high"] - found["estimate"]))
    assert abs(np.mean(errors)) < 0.8


def test_a_nominal_propensity_explains_nothing():
    group, rows = by_group(2000, 2)
    rows = rows.assign(site=group, propensity=0.5)
    refused('"site": it predicts', trial=rows)
    means = rows.groupby(["action", "site"])["reward"].mean()
    within = (means["drug"] - means["placebo"]) @ rows["site"].value_counts(normalize=True)
    assert effect(trial=rows, domain="site")["estimate"] == pytest.approx(within, abs=0.01)
    with pytest.raises(rayca.InputError, match='"site"'):
        rayca.assess(rayca.fit(trial=trial(effect=1)), trial=rows, domain="site")
    refused("every action was certain", trial=rows.drop(columns="site").assign(propensity=1))


def test_a_site_is_adjusted_for_together_with_a_column_that_differs_by_site(rng):
    site = rng.integers(6, size=6000)
    severity = site / 2 + rng.normal(size=6000)
    treated = rng.random(6000) < special.expit(severity - site)
    log = study(treated, 2 * site - severity + rng.normal(size=6000), obs=severity, domain=site)
    assert effect(log, unconfounded=True)["estimate"] == pytest.approx(0, abs=0.12)


def test_a_file_for_each_arm_is_one_trial():
    rows = trial(effect=1)
    assert holds(effect(trial=[rows[is_drug(rows)], rows[~is_drug(rows)]]), 1)


def test_a_model_that_would_pool_unlike_files_sites_or_chances_refuses_them():
    group, rows = by_group(3000, 2)
    rows = pd.concat([episodes(1000, 3), by_group(3000, 2)[1]], axis=1).assign(domain=group[::3].repeat(3))
    rows = rows.assign(**{name: rows[name].to_numpy()[::3].repeat(3) for name in ("action", "reward")})
    rows["reward"] += np.random.default_rng(0).normal(size=3000)
    plain, chance = rows.drop(columns="domain"), np.where(is_drug(rows) == rows["domain"], 0.8, 0.2)
    chance = chance if chance.mean() > 0.5 else 1 - chance
    for message, source in (
        ("by site", rows),
        ("by file", [plain[rows["domain"] == at] for at in (0, 1)]),
        ("propensities rest on", plain.assign(propensity=chance)),
    ):
        with pytest.raises(rayca.InputError, match=message):
            rayca.fit(trial=source)


# Propensities


def bandit(rng, low=0.1, high=0.8, count=3000):
    """The drug costs 0.4, and an unrecorded context raises both the reward and its chance."""
    keen = rng.random(count) < 0.5
    treated = rng.random(count) < (chance := np.where(keen, high, low))
    return (
        study(treated, 2 * keen - 0.4 * treated + rng.normal(size=count)),
        chance,
        np.where(treated, chance, 1 - chance),
    )


def test_known_chances_govern_the_policy(rng):
    rows, _, own = bandit(rng)
    fitted = rayca.fit(trial=rows.assign(propensity=own))
    assert (fitted.session().act(), holds(fitted.summary["policy"], 1)) == ("placebo", True)


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda p: 100 * p, "percentages"), (np.log, "logarithms"), (lambda p: np.append(0, p[1:]), "rounded away")],
)
def test_what_is_no_chance_is_named(change, message, rng):
    rows, _, own = bandit(rng)
    refused(message, trial=rows.assign(propensity=change(own)))


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.8), (0.6, 0.9), (0.1, 0.4), (0.4, 0.7)])
def test_the_chance_of_the_treatment_is_not_taken_for_that_of_the_action(low, high, rng):
    rows, chance, own = bandit(rng, low, high)
    refused("the chance of the treatment", trial=rows.assign(propensity=chance))
    assert holds(effect(trial=rows.assign(propensity=own)), -0.4)


def test_empty_cells_among_chances_that_vary_are_refused(rng):
    rows, _, own = bandit(rng)
    refused("cannot be guessed", trial=rows.assign(propensity=np.where(rng.random(3000) < 0.2, np.nan, own)))


def test_chances_under_another_name_are_asked_about(rng):
    rows, _, own = bandit(rng)
    refused("--propensity action_prob", trial=rows.assign(action_prob=own))


# Columns that the action changed


@pytest.mark.parametrize("known", [{}, {"propensity": 0.5}])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_column_that_the_action_changed_is_refused(known, labelled, rng):
    rows = trial(1000)
    marker = is_drug(rows) + rng.normal(size=1000)
    rows = rows.assign(
        reward=rows["reward"] + marker, marker=np.where(marker > 0, "up", "down") if labelled else marker
    )
    refused('"marker"', trial=rows.assign(**known), obs="marker")
    assert holds(effect(trial=rows.assign(**known), ignore="marker"), 1)


def by_severity(rng, count=2000):
    severity = rng.normal(size=count)
    treated = rng.random(count) < special.expit(severity)
    return study(treated, 0.5 * treated - 2 * severity + rng.normal(size=count), severity=severity)


def test_a_trial_whose_chances_depend_on_a_column_says_so(rng):
    rows = by_severity(rng)
    refused("--assigned-by severity", trial=rows, obs="severity")
    assert holds(effect(trial=rows, obs="severity", assigned_by="severity"), 0.5)
    assert holds(effect(trial=rows.rename(columns={"severity": "age"}), obs="age"), 0.5)


# Columns that were left out


def test_a_confounder_that_is_left_out_stops_every_way_in(rng, tmp_path):
    log = by_severity(rng)
    log.to_parquet(tmp_path / "log.parquet")
    log.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    for source in (log, tmp_path / "log.parquet", tmp_path / "log.csv", rayca.read(log)):
        refused('"severity": it predicts the action', source, unconfounded=True)
        assert rayca.check(source)["episodes"] == 2000  # a confounded log may rest on anything
    refused('"severity"', log, trial(200), unconfounded=True, obs="severity")
    with pytest.raises(rayca.InputError, match='"severity"'):
        rayca.sweep({"data": {"trial": log}}, tmp_path / "sweep", serial=True)
    with pytest.raises(rayca.InputError, match='"severity"'):
        rayca.assess(rayca.fit(trial=trial(effect=1)), trial=log)
    refused('no column "severty" for --ignore', log, ignore="severty")


def test_a_confounder_is_found_in_many_labels_in_a_curve_and_in_episodes(rng):
    group, rows = by_group(3000, 600)
    refused('"clinic"', rows.assign(clinic=group), unconfounded=True)
    x = rng.normal(size=3000)
    rows = study(rng.random(3000) < special.expit(x**2 - 1), x**2 + rng.normal(size=3000), x=x)
    refused('"x"', rows, unconfounded=True)
    one, other = rng.random((2, 3000)) < 0.5
    either = study(rng.random(3000) < 0.2 + 0.6 * (one ^ other), (one ^ other) + x, obs=one, smokes=other)
    refused('"smokes"', either, unconfounded=True)
    refused('"x"', pd.concat([episodes(300, 10), rows], axis=1), unconfounded=True)


def test_a_column_that_the_used_ones_explain_or_that_plainly_came_later_just_runs(rng):
    log = by_severity(rng, 20_000)
    log = log.assign(band=pd.cut(log["severity"], 5).astype(str), arm_code=1 * is_drug(log), good=log["reward"] > 0)
    log = log.assign(score_post=log["reward"] + rng.normal(size=len(log)))
    assert rayca.check(log, unconfounded=True, obs="severity")["episodes"] == 20_000


def test_an_unrelated_column_is_not_blamed_for_what_the_used_ones_do_together(rng):
    one, other, unrelated = rng.normal(size=(3, 20_000))
    treated = rng.random(20_000) < special.expit(2 * one * other)
    log = study(treated, one * other + rng.normal(size=20_000), obs_a=one, obs_b=other, unrelated=unrelated)
    assert rayca.check(log, unconfounded=True)["episodes"] == 20_000


@settings(max_examples=60)
@given(st.integers(0, 999), st.sampled_from([30, 200, 3000]), st.sampled_from([0.05, 0.5]), st.booleans(), st.data())
def test_a_clean_trial_with_the_usual_extras_just_runs(seed, count, share, rare, data):
    rng = np.random.default_rng(seed)
    treated, weight = rng.random(count) < share, rng.normal(78, 12, count).round()
    reward = rng.random(count) < 0.03 + 0.05 * treated if rare else treated + weight / 10 + rng.normal(size=count)
    rows = study(treated, reward, weight=weight, smoker=rng.random(count) < 0.02, town=rng.integers(50, size=count))
    rows.insert(0, "responded", 1 * (rows["reward"] > rows["reward"].median()) * (not rare))
    rows["parcel_weight"] = rng.lognormal(0, 0.6, count)
    rows = rows.sort_values(data.draw(st.sampled_from(["action", "reward", "town"])), kind="stable")
    days = pd.Timestamp("2025") + pd.to_timedelta(rng.integers(90, size=count), "D")
    assert rayca.check(trial=rows.assign(id=range(count), name=rng.bytes(8 * count).hex(" ", 8).split(), date=days))


# Rows that are not one whole case


def test_a_sampling_weight_that_changes_the_answer_is_refused(rng):
    rows, oversampled = trial(1500), rng.random(1500) < 0.7
    rows["reward"] += is_drug(rows) * np.where(oversampled, 1, -1)
    for name in ("weight", "WTMEC2YR", "sampleWgt"):
        refused("sampling weight", trial=rows.assign(**{name: np.where(oversampled, 100, 2100)}))


@pytest.mark.parametrize("name", ["n", "number_of_patients", "anzahl"])
def test_a_table_of_counts_is_refused_and_once_named_gives_the_answer_of_its_cases(name, rng):
    people = trial(4000, effect=0.3).assign(reward=lambda rows: rows["reward"] > 0, obs=rng.integers(12, size=4000))
    table = people.value_counts().rename(name).reset_index().sample(frac=1, random_state=0)
    refused(f"--count {name}", trial=table)
    assert effect(trial=table, count=name) == pytest.approx(effect(trial=people), abs=0.004)
    refused("is not a count", trial=table.assign(**{name: 0.5}), count=name)
    refused("the mean of its cases", trial=table.assign(reward=rng.random(len(table))), count=name)


@pytest.mark.parametrize(
    ("reward", "name", "labels"),
    [
        ("months", "died", (0, 1)),
        ("y", "status", ("censored", "dead")),
        ("os", "d", (0, 1)),
        ("reward", "event", (0, 1)),
    ],
)
def test_a_flag_of_censoring_is_refused(reward, name, labels, rng):
    life = rng.exponential(25, 800)
    rows = study(rng.random(800) < 0.5, life.clip(max=24), **{name: np.take(labels, 1 * (life < 24))})
    refused("censoring", trial=rows.rename(columns={"reward": reward}), reward=reward)


def test_episodes_of_unequal_length_need_a_word_on_how_they_ended(rng):
    rows = pd.concat([episodes(100, 6), trial(600)], axis=1)
    rows = rows[rows["t"] < rng.integers(1, 7, 100)[rows["episode"]]]
    arrays = {"obs": rows["t"], "action": is_drug(rows), "reward": rows["reward"], "episode": rows["episode"]}
    for source in (rows, rows.assign(truncated=False), arrays, rayca.read(rows)):
        refused("--terminated", trial=source)
    assert rayca.check(trial=rows, terminated="")["terminated"] == 0
    until_today = rows.assign(t=rows["t"] - rows.groupby("episode")["t"].transform("max"))
    assert rayca.check(trial=until_today)["episodes"] == 100


# Drop-out


@pytest.mark.parametrize("minimise", [False, True])
def test_intervals_span_what_the_outcomes_of_those_who_left_could_be(minimise, rng):
    rows = trial(4000).assign(reward=lambda rows: 1.0 * (rows["reward"] > 0))
    left = is_drug(rows) & (rows["reward"] == minimise) & (rng.random(4000) < 0.5)
    kept = rows.assign(reward=rows["reward"].mask(left))
    for source, flags in ((kept, {"drop_incomplete": True}), (rayca.read(kept, drop_incomplete=True), {})):
        found = rayca.fit(trial=source, minimise=minimise, **flags).summary
        worst, best = (kept["reward"].fillna(each)[is_drug(rows)].mean() for each in (0, 1))
        assert (
            worst - 0.04
            < found["actions"]["drug"]["low"]
            < worst
            < best
            < found["actions"]["drug"]["high"]
            < best + 0.04
        )
        assert (holds(found["effects"][0], 0), found["advice"], found["verdict"]) == (True, "test", "undecided")
    fitted = rayca.fit(trial=trial(effect=-1 if minimise else 1), minimise=minimise)
    said = rayca.assess(fitted, trial=kept, log=rows.assign(reward=rng.random(4000) < 0.5), drop_incomplete=True)
    assert (holds(said["policy"], 0.5), said["advice"]) == (True, "test")


@pytest.mark.parametrize("side", ["trial", "log"])
def test_outcomes_that_only_one_file_lost_are_not_taken_for_a_gain(side, rng):
    files = {name: study(rng.random(2000) < 0.5, 1.0 * (rng.random(2000) < 0.5)) for name in ("log", "trial")}
    fitted = rayca.fit(log=files["log"][:1000], trial=trial(effect=1).assign(reward=lambda it: 1 * (it["reward"] > 0)))
    rewards = files[side]["reward"]
    files[side]["reward"] = rewards.mask((rewards == (side == "log")) & (rng.random(2000) < 0.4))
    new = files if side == "log" else {"trial": files["trial"]}  # which is held against the fit's status quo
    for said in (
        rayca.fit(**files, drop_incomplete=True).summary,
        rayca.fit(**(files | {side: rayca.read(files[side], drop_incomplete=True)})).summary,
        rayca.assess(fitted, **new, drop_incomplete=True),
    ):
        assert (holds(said["improvement"], 0), said["advice"]) == (True, "test")
        assert "the same share" in str(said["warnings"])


def test_files_that_lost_alike_keep_their_intervals():
    files = {name: trial(2000, effect=0.5, seed=at) for at, name in enumerate(("log", "trial"))}
    gaps = {
        name: rows.assign(reward=rows["reward"].mask(rows.groupby("action").cumcount() < 200))
        for name, rows in files.items()
    }
    found = rayca.fit(**gaps, drop_incomplete=True).findings
    assert found.improvement == rayca.fit(**{name: rows.dropna() for name, rows in gaps.items()}).findings.improvement
    assert found.advice == "adopt"


def test_a_large_gain_is_adopted_in_spite_of_some_drop_out(rng):
    rows = trial(2000, effect=2).assign(reward=lambda rows: 1.0 * (rows["reward"] > 1), propensity=0.5)
    rows["reward"] = rows["reward"].mask(is_drug(rows) & (rng.random(2000) < 0.1))
    assert rayca.fit(trial=rows, drop_incomplete=True).findings.advice == "adopt"


# Two systems


@pytest.mark.parametrize("rate", [0.2, 0.7])
def test_a_lopsided_trial_is_held_against_the_log(rate, rng):
    treated = rng.random(600) < 0.97
    lopsided = study(treated, rng.random(600) < rate, propensity=np.where(treated, 0.97, 0.03))
    assert rayca.check(study(rng.random(2000) < 0.7, rng.random(2000) < 0.2), lopsided)["compatible"] == (rate == 0.2)


def test_a_far_reward_that_only_one_file_has_is_refused_unless_it_ends_episodes(rng):
    log, tried = (pd.concat([episodes(400, 3), trial(1200, seed=at)], axis=1) for at in range(2))
    coded, also = (rows.assign(reward=rows["reward"].mask(rng.random(1200) < 0.02, -500)) for rows in (log, tried))
    refused("-500 is in", log=coded, trial=tried)
    refused("-500 is in", log=log, trial=also)
    crashed = (also["reward"] == -500) & (also["t"] < 2)
    after = crashed.groupby(also["episode"]).cumsum() > crashed
    crashes = tried.assign(reward=tried["reward"].mask(crashed, -500), terminated=crashed)[~after]
    for real in ({"log": coded, "trial": also}, {"log": log, "trial": crashes}):
        assert "-500 is in" in str(rayca.check(**real)["warnings"])


def test_a_gain_that_any_action_would_give_is_pointed_out():
    log, tried = trial(2000), trial(600, seed=1)
    kinder, effective = (tried.assign(reward=tried["reward"] + more) for more in (0.5, is_drug(tried) - 0.5))
    for rows, unearned in ((kinder, True), (effective, False)):
        found = rayca.fit(log=log, trial=rows).findings
        assert (found.advice, "Every fixed action" in str(found.warnings)) == ("adopt", unearned)


def played(count, rng, share, reward, sees=0.0):
    """With `sees`, the decision maker mostly matches a hidden type, which lasts."""
    rows, hidden = episodes(count, 6), (rng.random(count) < 0.5).repeat(6)
    treated = np.where(rng.random(len(rows)) < sees, hidden, rng.random(len(rows)) < share)
    before = pd.DataFrame({"doses": treated, "matches": treated == hidden}).groupby(rows["episode"]).cumsum()
    paid = reward(rows["t"], before["doses"] - treated, before["matches"] - (treated == hidden))
    return pd.concat([rows, study(treated, paid + 0.3 * treated + rng.normal(size=len(rows)))], axis=1)


def test_a_log_and_a_trial_that_part_after_some_decisions_are_a_mismatch(rng):
    for start, share in ((1, 0.5), (4, 0.7)):
        log = played(800, rng, share, lambda t, *_: 0 * t)
        found = rayca.check(log, played(300, rng, 0.5, lambda t, *_, start=start: 1.0 * (t >= start)))
        assert (found["compatible"], "From decision" in str(found["mismatches"])) == (False, True)
    confounded = played(2000, rng, 0.5, lambda t, *_: 0 * t, sees=0.8)
    found = rayca.check(confounded, played(400, rng, 0.5, lambda t, *_: 5.0 * (t > 0)))
    assert "and then" in found["mismatches"][0]


def test_later_outcomes_that_earlier_actions_explain_are_no_mismatch(rng):
    for share, sees, reward in ((0.85, 0, lambda t, doses, _: doses), (0.5, 0.8, lambda t, _, matches: matches)):
        assert rayca.check(played(2000, rng, share, reward, sees), played(400, rng, 0.5, reward))["compatible"]


# A trial for `assess`


def test_assess_does_not_guess_chances_that_a_column_predicts_and_takes_them_file_by_file(rng):
    fitted = rayca.fit(trial=trial(effect=1).assign(obs=rng.normal(size=600)))
    with pytest.raises(rayca.InputError, match='"obs" predicts the action'):
        rayca.assess(fitted, trial=by_severity(rng).rename(columns={"severity": "obs"}))
    group, rows = by_group(4000, 2, seed=3)
    files = [rows.assign(obs=rng.normal(size=4000))[group == at] for at in (0, 1)]
    assert holds(rayca.assess(fitted, policy="drug", trial=files)["policy"], 0.5)
