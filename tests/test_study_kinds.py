"""Weights, censored times, uptake, budgets, trees, doses, stages and hidden bias."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import rayca
from rayca.methods.effects.censoring import completed
from rayca.methods.effects.tree import grown
from tests.studies import holds, is_drug, refused, study, trial
from tests.test_effects import patients


def reopened(fitted, folder):
    fitted.save(folder)
    assert rayca.load(folder).findings == fitted.findings
    return rayca.load(folder)


def survey(seed):
    """The drug gains 1 in a tenth of the population, who are most of the sample, and loses 1 in the rest."""
    rng = np.random.default_rng(seed)
    oversampled, treated = rng.random((2, 2000)) < [[0.7], [0.5]]
    reward = treated * np.where(oversampled, 1, -1) + rng.normal(size=2000)
    return study(treated, reward, w=np.where(oversampled, 1 / 7, 3))


def test_weights_give_the_populations_effect_and_add_nothing_to_the_sample():
    rows = survey(0)
    fitted = rayca.fit(trial=rows, weight="w")
    means = [np.average(arm["reward"], weights=arm["w"]) for _, arm in rows.groupby("action")]
    said = fitted.summary
    assert said["effects"][0]["estimate"] == pytest.approx(means[0] - means[1], abs=0.01)
    assert said["status_quo"]["estimate"] == pytest.approx(np.average(rows["reward"], weights=rows["w"]))
    assert (holds(said["effects"][0], -0.8), fitted.session().act()) == (True, "placebo")
    scaled = rayca.fit(trial=rayca.read(rows.assign(w=1000 * rows["w"]), weight="w")).summary
    assert scaled["policy"] == pytest.approx(said["policy"])
    assert holds(rayca.assess(fitted, policy="drug", trial=survey(1), weight="w")["policy"], -0.8)
    refused("is not a weight", trial=rows.assign(w=rows["w"] - 1), weight="w")
    with pytest.raises(rayca.InputError, match="cannot take --weight"):
        rayca.fit(trial=rows, weight="w", method="augmented")


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=12, max_size=40))
def test_with_no_covariates_the_mean_score_is_the_area_under_kaplan_and_meiers_curve(cases):
    times, events = np.transpose([*cases, (12, True), (12, True)])
    curve = stats.ecdf(stats.CensoredData.right_censored(times, events == 0)).sf
    episodes = rayca.read(pd.DataFrame({"action": "a", "reward": times, "died": events}), event="died", missing="")
    assert completed(episodes, 10).rewards.mean() == pytest.approx(curve.evaluate(np.arange(10)).sum(), abs=1e-5)


def lives(seed, count=3000):
    """The drug does nothing, and on it the strong leave early. Also return each true time, up to 12."""
    rng = np.random.default_rng(seed)
    strength, treated = rng.normal(size=count), rng.random(count) < 0.5
    life = rng.exponential(10 * np.exp(strength))
    followed = rng.exponential(np.where(treated, 12 * np.exp(-0.7 * strength), 60))
    return study(treated, np.minimum(life, followed), obs=strength, died=1 * (life <= followed)), np.minimum(life, 12)


def test_censoring_that_goes_by_a_column_is_allowed_for_by_a_fit_and_by_an_assessment(tmp_path):
    (rows, lived), (others, lasted) = lives(0), lives(1)
    fitted = reopened(rayca.fit(trial=rows, event="died", follow_up=12, out=tmp_path), tmp_path)
    said = fitted.summary
    assert [each["estimate"] for each in said["actions"].values()] == pytest.approx([lived.mean()] * 2, abs=0.25)
    assert (said["advice"], said["possible"]) == ("test", {"low": 0, "high": 12})
    assert "Time to the event" in (tmp_path / "report.html").read_text()
    unadjusted = rayca.fit(trial=rows.drop(columns="obs"), event="died", follow_up=12).summary
    assert unadjusted["effects"][0]["high"] < -0.2
    later = rayca.assess(fitted, policy="drug", trial=others, event="died")
    assert later["policy"]["estimate"] == pytest.approx(lasted.mean(), abs=0.3)
    with pytest.raises(rayca.InputError, match="--event"):
        rayca.assess(fitted, trial=others)


def test_an_event_column_that_could_mean_either_is_refused_until_its_value_is_named():
    rows = lives(0, 400)[0]
    said = rayca.fit(trial=rows, event="died").summary
    for name, cells, value in (("cnsr", 1 - rows["died"], 0), ("status", rows["died"] + 1, 2)):
        other = rows.drop(columns="died").assign(**{name: cells})
        refused("which value means", trial=other, event=name)
        assert rayca.fit(trial=other, event=f"{name}={value}").summary == said
    with pytest.raises(rayca.InputError, match="hardly any case"):
        rayca.fit(
            trial=rows.assign(died=rows["died"] * (rows["reward"] < 9), reward=rows["reward"].clip(upper=9)),
            event="died",
            follow_up=12,
        )


@pytest.mark.parametrize("words", [("placebo", "drug"), ("no", "yes")])
def test_the_effect_on_those_who_comply_is_walds_ratio(words):
    rng = np.random.default_rng(0)
    frail, offered = rng.random((2, 3000)) < 0.5
    took = rng.random(3000) < 0.4 * frail + 0.5 * offered
    rows = study(offered, took - 3.0 * frail + rng.normal(size=3000), took=np.array(words)[1 * took])
    said = rayca.fit(trial=rows, received="took").summary
    moves = [each[offered].mean() - each[~offered].mean() for each in (rows["reward"], took)]
    assert said["compliers"]["estimate"] == pytest.approx(moves[0] / moves[1], abs=0.01)
    assert (holds(said["compliers"], 1), holds(said["effects"][0], 0.5)) == (True, True)
    nobody = rayca.fit(trial=rows.assign(took=rng.choice(["drug", "placebo"], 3000)), received="took").summary
    assert nobody["compliers"]["high"] == pytest.approx(np.ptp(rows["reward"]))


@pytest.mark.parametrize("reference", [None, "drug", "none"])
def test_every_contrast_has_one_direction(reference):
    fitted = rayca.fit(patients(1500, 0, chosen=True), patients(300, 1), reference=reference)
    said, versus = fitted.findings, reference or "none"
    contrasts = [*said.effects, *said.baselines["naive"].effects, *(each.effect for each in said.subgroups)]
    assert {each.versus for each in (*contrasts, *(each.observed for each in said.by_benefit))} == {versus}
    fresh, pair = patients(2000, 2), f"{'none' if versus == 'drug' else 'drug'}_vs_{versus}"
    scored, truth = fitted.predict(fresh), fresh["obs_x"] * (1 if versus == "none" else -1)
    assert truth.between(scored[f"effect_low_{pair}"], scored[f"effect_high_{pair}"]).mean() > 0.8
    assert (scored[f"effect_high_{pair}"] - scored[f"effect_low_{pair}"]).mean() < 1.5


def test_a_budget_treats_those_who_gain_most_and_its_curve_is_the_closed_form(tmp_path):
    fitted = reopened(rayca.fit(trial=patients(4000, 0), budget=0.2), tmp_path)
    fresh = patients(20_000, 1)
    treated = fitted.predict(fresh)["recommended"] == "drug"
    assert treated.mean() == pytest.approx(0.2, abs=0.02)
    assert (fresh["obs_x"] * treated).mean() > 0.97 * stats.norm.pdf(stats.norm.isf(0.2))
    for point in fitted.summary["gain_curve"]:
        assert point["share"] <= point["budget"] + 1e-9
        assert point["estimate"] == pytest.approx(stats.norm.pdf(stats.norm.isf(min(point["budget"], 0.5))), abs=0.06)
    with pytest.raises(rayca.InputError, match="--reference"):
        rayca.fit(trial=trial().replace({"placebo": "diet"}), budget=0.2)


@given(st.integers(0, 9999))
def test_the_search_at_depth_two_finds_the_best_of_all_trees(seed):
    rng = np.random.default_rng(seed)
    answers, scores = rng.random((30, 4)) < 0.5, rng.normal(size=(30, 3))
    best = max(
        sum(
            scores[(answers[:, first] == side) & (answers[:, then] == way)].sum(axis=0).max()
            for side, then in enumerate(later)
            for way in (0, 1)
        )
        for first, *later in product(range(4), repeat=3)
    )
    total, clauses = grown(answers.astype(np.float32), scores.astype(np.float32), 2, 0.0)
    chosen = [next(action for asked, action in clauses if row[asked].all()) for row in answers]
    assert (total, scores[np.arange(30), chosen].sum()) == pytest.approx((best, best), abs=1e-4)


def test_a_tree_is_the_policy_and_its_text_is_the_same_rule(tmp_path):
    def rows(seed):
        rng = np.random.default_rng(seed)
        age, kind, treated = rng.uniform(20, 80, 900), rng.choice(["x", "y"], 900), rng.random(900) < 0.5
        columns = {"obs_age in years": np.where(rng.random(900) < 0.05, np.nan, age), "obs_kind": kind}
        return study(
            treated, treated * np.where((age > 50) == (kind == "x"), 1, -1) + 0.5 * rng.normal(size=900), **columns
        )

    fitted = reopened(rayca.fit(trial=rows(0), tree=2), tmp_path)
    own, written = (
        rayca.assess(fitted, policy=each, trial=rows(1))["policy"] for each in (None, fitted.summary["rule"])
    )
    assert own == written
    assert (own["low"] > 0.35, fitted.summary["policy"]["low"] > 0.35) == (True, True)
    with pytest.raises(rayca.InputError, match="a fit saw these episodes"):
        rayca.assess(fitted, policy=fitted.summary["rule"], trial=rows(0))
    beforehand = rayca.assess(fitted, policy="drug: `obs_age in years` > 50", trial=rows(0))
    assert beforehand["policy"]["estimate"] == pytest.approx(0, abs=0.12)
    assert "written down before" in " ".join(beforehand["warnings"])


def test_a_tree_keeps_to_a_budget_and_to_what_is_allowed():
    fresh = patients(5000, 1)
    fitted = rayca.fit(
        trial=patients(500, 0), obs="obs_x,obs_z,obs_site", tree=1, budget=0.2, allow="drug: obs_site != 'c'"
    )
    treated = fitted.predict(fresh)["recommended"] == "drug"
    assert (0.1 < treated.mean() < 0.23, treated[fresh["obs_site"] == "c"].any()) == (True, False)
    assert fresh["obs_x"][treated].min() > 0


def test_a_dose_is_found_for_each_case_within_what_like_cases_got(tmp_path):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 2000))
    dose = 10 + 2 * x + rng.uniform(-3, 3, 2000)
    log = pd.DataFrame({"obs": x, "action": dose, "reward": x - (dose - 11 - 1.5 * x) ** 2 / 4 + noise})
    fitted, fresh = reopened(rayca.fit(log, unconfounded=True, out=tmp_path), tmp_path), pd.DataFrame({"obs": x[:500]})
    missed = fitted.predict(fresh)["recommended"] - 11 - 1.5 * fresh["obs"]
    assert (missed.abs().mean() < 0.3, fitted.summary["advice"]) == (True, "adopt")
    assert fitted.summary["policy"]["estimate"] == pytest.approx(-(missed**2).mean() / 4, abs=0.2)
    rising = rayca.fit(log.assign(reward=dose + noise), unconfounded=True).predict(fresh)
    assert (rising["recommended"] - 10 - 2 * fresh["obs"]).quantile([0.05, 0.99]).between(2, 3.1).all()


def two_stages(count, seed, chosen=False):
    """Talk is worth 1. Those who do not respond then gain `-middle` from a switch, and the others just go on."""
    rng = np.random.default_rng(seed)
    age, middle, frail, noise = rng.normal(size=(4, count))
    talk, switch = rng.random((2, count)) < special.expit(2 * chosen * frail)
    responded = rng.random(count) < 0.3
    outcome = age + talk - ~responded * switch * middle - frail + 0.5 * noise
    second = np.where(responded, None, np.where(switch, "switch", "add"))
    return pd.DataFrame(
        {"age": age, "first": np.where(talk, "talk", "pill"), "middle": middle, "second": second, "y": outcome}
    )


STAGES = {"stage": ["first: age", "second: middle"], "reward": "y"}
BEST = 1 + 0.7 * stats.norm.pdf(0)


def test_two_stages_give_the_best_regime_in_wide_and_in_long_form(cli):
    wide = two_stages(1500, 0)
    wide.to_csv("wide.csv", index=False)
    flags = "--stage", "first: age", "--stage", "second: middle", "--reward", "y"
    said = cli("fit", "--trial", "wide.csv", *flags, "--out", "fit", "--json").json
    assert said["policy"]["estimate"] == pytest.approx(BEST, abs=0.15)
    assert (said["advice"], said["warnings"], holds(said["stages"][0]["effects"][0], -1)) == ("adopt", [], True)
    for middle, second in ((-1, "switch"), (1, "add")):
        session = rayca.load("fit").session()
        assert [session.act({"age": 0, "middle": None}), session.act({"age": 0, "middle": middle}, 0)] == [
            "talk",
            second,
        ]
    assert "Stage 2" in Path("fit/report.html").read_text()
    goes_on = wide["second"].notna()
    one = wide.assign(t=0, action=wide["first"], middle=np.nan, y=wide["y"] * ~goes_on, terminated=~goes_on)
    long = pd.concat([one, wide[goes_on].assign(t=1, action=wide["second"], terminated=True)])
    long = long.drop(columns=["first", "second"]).rename_axis("episode")
    assert rayca.fit(trial=long, obs="age,middle", reward="y").summary["policy"] == pytest.approx(said["policy"])
    assert holds(rayca.assess("fit", trial=two_stages(1500, 1), **STAGES)["policy"], BEST)


def test_stages_pay_their_costs_and_a_confounded_log_does_not_mislead_them():
    log = two_stages(3000, 0, chosen=True)
    said = rayca.fit(log, two_stages(600, 1), cost={"talk": 0.25}, **STAGES).summary
    assert said["policy"]["estimate"] == pytest.approx(BEST - 0.25, abs=0.25)
    assert said["status_quo"]["estimate"] == pytest.approx((log["y"] - 0.25 * (log["first"] == "talk")).mean())


def test_the_bounds_on_hidden_bias_are_the_linear_programmes_and_the_advice_flips_where_they_reach_zero(tmp_path):
    log = trial(1000, effect=0.6)
    said = rayca.fit(log, unconfounded=True, out=tmp_path).summary
    drug, found = log["reward"][is_drug(log)].to_numpy(), said["sensitivity"]
    for row in found["bounds"]:
        limits = 1 / row["odds"], row["odds"]
        least = optimize.linprog(drug / len(drug), A_eq=np.ones((1, len(drug))), b_eq=[len(drug)], bounds=limits).fun
        expected = (least - log["reward"][~is_drug(log)].mean()) * (1 - is_drug(log).mean())
        assert row["least"] == pytest.approx(expected, abs=0.01)
        assert row["odds"] > found["flips_at"] or row["low"] > 0
    assert (said["advice"], 1.3 < found["flips_at"] < 2.2) == ("adopt", True)
    assert rayca.fit(log).summary["sensitivity"]["flips_at"] == found["flips_at"]
    text = "".join(part.partition('"')[2] for part in (tmp_path / "report.html").read_text().split("base64,"))
    assert ("Hidden bias" in text, "trial" in text) == (True, False)


def test_a_recorded_confounder_is_balanced_and_has_its_own_strength():
    rng = np.random.default_rng(0)
    severe, other = 1 * (rng.random((2, 4000)) < 0.5)
    treated = rng.random(4000) < np.where(severe, 0.75, 0.25)
    log = study(treated, rng.normal(size=4000) - severe, obs_severe=severe, obs_other=other)
    said = rayca.fit(log, unconfounded=True).summary
    assert said["sensitivity"]["columns"] == pytest.approx({"obs_severe": 3, "obs_other": 1}, rel=0.12)
    assert (said["balance"][0]["before"], said["balance"][0]["after"]) == pytest.approx((1, 0), abs=0.06)


@pytest.mark.parametrize(("expert", "advice"), [("perfect_bad", "adopt"), ("perfect_good", "keep")])
def test_a_log_whose_outcome_never_varies_leaves_the_values_to_the_trial(expert, advice):
    log, trial = rayca.collect("door", episodes=500, expert=expert), rayca.collect("door", episodes=400, seed=1)
    said = rayca.fit(log, trial).summary
    assert (said["advice"], said["policy"]["estimate"]) == (advice, pytest.approx(0.6, abs=0.08))


def two_groups(effects, seed, count=4000):
    """The drug's effect differs between two groups of one size."""
    rng = np.random.default_rng(seed)
    group, treated = rng.integers(2, size=(2, count))
    return study(treated, treated * np.take(effects, group) + rng.normal(size=count), obs_group=group)


def test_with_no_log_a_policy_is_adopted_only_if_it_beats_the_control_arm_too():
    cases = two_groups([-1, 0.5], 0)
    helps_some = rayca.fit(trial=cases, reference="placebo").summary
    helped = cases[cases["obs_group"] == 1].groupby("action")["reward"].mean()
    gain = (helped["drug"] - helped["placebo"]) * cases["obs_group"].mean()
    assert helps_some["over_reference"]["estimate"] == pytest.approx(gain, abs=0.005)
    assert helps_some["advice"] == "adopt"

    # The second group must get the drug, which harms it. Sparing the first still beats the trial's mix.
    rules = {"reference": "placebo", "allow": {"placebo": "obs_group == 0"}}
    harms_all = rayca.fit(trial=two_groups([-2, -0.4], 1), **rules).summary
    assert harms_all["improvement"]["low"] > 0
    assert holds(harms_all["over_reference"], -0.2)
    assert harms_all["advice"] == "test"
    assert [each["name"] for each in harms_all["checks"] if not each["passed"]] == ["reference"]

    in_a_log = rayca.fit(two_groups([-2, -0.4], 1), unconfounded=True, **rules).summary
    assert (in_a_log["advice"], in_a_log.get("over_reference")) == ("adopt", None)


def test_a_new_trial_does_not_adopt_a_rule_that_is_worse_than_the_control_arm():
    fitted = rayca.fit(trial=two_groups([-2, -0.4], 1), reference="placebo")
    assert fitted.summary["over_reference"]["high"] == 0  # its policy is the control arm
    new = two_groups([-2, -0.4], 2)
    said = rayca.assess(fitted, policy="rule", trial=new.assign(rule=np.where(new["obs_group"], "drug", "placebo")))
    assert said["improvement"]["low"] > 0
    assert said["advice"] == "test"
    assert rayca.assess(fitted, trial=new)["advice"] == "adopt"
