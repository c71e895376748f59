"""Published studies, beside established packages. `RAYCA_STUDIES` names a folder with these files, as published:

cancer.rda (CRAN's survival), STAR.rda (AER), bmiData.RData (DynTxRegime), nhefs_complete.dta (PyPI's causaldata),
rhc.csv (Connors et al., 1996, with nine covariates, as in youjin1207/CausalTutorial), warfarin.csv (chuchro3/Warfarin)
and ihdp_npci_1.csv to ihdp_npci_10.csv (AMLab-Amsterdam/CEVAE).
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
from scipy import stats

import rayca
from benchmarks.decisions import DATA
from benchmarks.measuring import Figures

Array = np.ndarray
FOLDER = Path(os.environ.get("RAYCA_STUDIES", "studies"))
_NHEFS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
_PUPIL = ["gender", "ethnicity", "birth", "lunchk", "schoolk", "experiencek"]


def _of_r(file: str, name: str) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):
        return rdata.read_rda(FOLDER / file)[name].rename(columns=str).reset_index(drop=True)


def _three(value: dict[str, float]) -> list[float]:
    return [value[key] for key in ("estimate", "low", "high")]


def _double_ml(x: pd.DataFrame, treated: Array, outcome: Array) -> Any:
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    np.random.seed(0)  # noqa: NPY002  (its folds have no seed of their own)
    forests = (
        kind(100, min_samples_leaf=10, max_features=0.4) for kind in (RandomForestRegressor, RandomForestClassifier)
    )
    return DoubleMLIRM(DoubleMLData.from_arrays(x.to_numpy(float), outcome, treated), *forests).fit()


def _by_double_ml(rows: pd.DataFrame, obs: list[str], action: str, reward: str, minimise: bool) -> Figures:
    ours = rayca.fit(
        rows[[*obs, action, reward]],
        unconfounded=True,
        obs=obs,
        action=action,
        reward=reward,
        reference=0,
        minimise=minimise,
    )
    theirs = _double_ml(rows[obs], rows[action].to_numpy(int), rows[reward].to_numpy(float))
    return {
        "rayca": _three(ours.summary["effects"][0]),
        "DoubleML": [theirs.coef[0], *theirs.confint(level=0.9).iloc[0]],
        "flips_at": ours.summary["sensitivity"]["flips_at"],
    }


def _colon() -> Figures:
    from lifelines import KaplanMeierFitter
    from lifelines.utils import restricted_mean_survival_time

    deaths, found = _of_r("cancer.rda", "colon").query("etype == 2"), {}
    for days in (1826, 3000):
        means = {
            arm: restricted_mean_survival_time(KaplanMeierFitter().fit(rows["time"], rows["status"]), t=days)
            for arm, rows in deaths.groupby("rx", observed=True)
        }
        flags = {"action": "rx", "reward": "time", "event": "status", "follow_up": days, "reference": "Obs"}
        fits = {"rayca": "", "rayca, adjusted": "sex,age,obstruct,perfor,adhere,nodes,differ,extent,surg"}
        found[f"colon, {days} days"] = {"lifelines": means["Lev+5FU"] - means["Obs"]} | {
            name: _three(
                next(
                    it
                    for it in rayca.fit(trial=deaths, obs=obs, **flags).summary["effects"]
                    if it["action"] == "Lev+5FU"
                )
            )
            for name, obs in fits.items()
        }
    return found


def _bmi() -> Figures:
    """Q-learning by least squares, with models like those of DynTxRegime's examples. Its value is in-sample."""
    rows = _of_r("bmiData.RData", "bmiData")
    rows["loss"] = 100 * (1 - rows["month12BMI"] / rows["baselineBMI"])
    stages = ["A1: gender,race,parentBMI,baselineBMI", "A2: month4BMI"]
    ours = rayca.fit(trial=rows, stage=stages, reward="loss", ignore="month12BMI").summary
    target, found = rows["loss"].to_numpy(), {}
    for action, main, contrast in (
        ("A2", ["parentBMI", "baselineBMI", "month4BMI"], ["race", "parentBMI", "month4BMI"]),
        ("A1", ["parentBMI", "baselineBMI"], ["race", "parentBMI", "baselineBMI"]),
    ):
        level, slope = (rows[each].assign(one=1).to_numpy(float) for each in (main, contrast))
        taken = (rows[action] == "CD").to_numpy(float)[:, None]
        first, second = np.split(np.linalg.lstsq(np.hstack([level, taken * slope]), target)[0], [level.shape[1]])
        target, found[action] = level @ first + (slope @ second).clip(min=0), (slope @ second).mean()
    return {
        "bmiData, value": {"rayca": _three(ours["policy"]), "Q-learning": target.mean()},
        **{
            f"bmiData, effect of {action}": {"rayca": _three(stage["effects"][0]), "Q-learning": found[action]}
            for action, stage in zip(("A1", "A2"), ours["stages"], strict=True)
        },
    }


def _ihdp(number: int) -> tuple[pd.DataFrame, Array]:
    cells = np.loadtxt(FOLDER / f"ihdp_npci_{number}.csv", delimiter=",")
    return pd.DataFrame(cells[:, 5:]).add_prefix("obs_").assign(action=cells[:, 0], reward=cells[:, 1]), cells[
        :, 4
    ] - cells[:, 3]


def single_cases(numbers: Iterable[int] = range(1, 11)) -> Figures:
    covered, widths = [], []
    for rows, effects in map(_ihdp, numbers):
        scored = rayca.fit(rows, unconfounded=True, reference=0).predict(rows)
        low, high = scored["effect_low_1_vs_0"], scored["effect_high_1_vs_0"]
        covered.append(((low <= effects) & (effects <= high)).mean())
        widths.append((high - low).mean() / (2 * (scored["effect_1_vs_0"] - effects).abs().quantile(0.9)))
    return {"coverage": np.mean(covered), "least": min(covered), "width over what the errors need": np.median(widths)}


def estimates() -> Figures:
    nhefs = pd.read_stata(FOLDER / "nhefs_complete.dta").astype(dict.fromkeys([*_NHEFS, "qsmk"], float))
    rhc = pd.read_csv(FOLDER / "rhc.csv")
    return {
        **_colon(),
        "NHEFS": _by_double_ml(nhefs, _NHEFS, "qsmk", "wt82_71", minimise=True),
        "heart catheters": _by_double_ml(rhc, list(rhc.columns[:-2]), "treatment", "died", minimise=True),
        **_bmi(),
        "IHDP, single cases": single_cases(),
    }


def warfarin(seeds: Iterable[int] = range(1000, 1010)) -> Figures:
    """Each patient gets a random dose, and loses its distance from their stable one. The policy is tried on others."""
    from lightgbm import LGBMRegressor

    rows = pd.read_csv(FOLDER / "warfarin.csv").dropna(subset="Therapeutic Dose of Warfarin")
    names = [
        "Gender",
        "Race",
        "Height (cm)",
        "Weight (kg)",
        "Amiodarone (Cordarone)",
        "CYP2C9 consensus",
        "VKORC1 -1639 consensus",
    ]
    x, right = (
        rows[names].assign(age=rows["Age"].str[:2].astype(float)),
        rows["Therapeutic Dose of Warfarin"].to_numpy(),
    )
    flat, errors, grid = pd.get_dummies(x).to_numpy(float), defaultdict(list), np.linspace(5, 80, 64)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        used, dose = rng.random(len(x)) < 0.75, rng.uniform(5, 80, len(x))
        trial = x.assign(action=dose, reward=np.abs(dose - right))[used]
        fitted = rayca.fit(trial=trial, obs=list(x.columns), minimise=True, missing="")
        ours = np.abs(fitted.predict(x[~used], missing="")["recommended"] - right[~used]).mean()
        trees = LGBMRegressor(verbose=-1, n_jobs=1).fit(np.column_stack([flat, dose])[used], trial["reward"])
        losses = [trees.booster_.predict(np.column_stack([flat[~used], np.full((~used).sum(), each)])) for each in grid]
        errors["LightGBM"].append(np.abs(grid[np.argmin(losses, axis=0)] - right[~used]).mean())
        errors["rayca"].append(ours)
        errors["one dose for all"].append(np.abs(np.median(right) - right[~used]).mean())
        errors["stated"].append(fitted.summary["policy"]["estimate"])
    return _compared(errors, "LightGBM")


def _compared(scores: dict[str, list[float]], peer: str) -> Figures:
    return {name: np.mean(each) for name, each in scores.items()} | {
        "p": stats.wilcoxon(scores["rayca"], scores[peer]).pvalue
    }


def _trees() -> Figures:
    """The true gain of trees of depth 2 on IHDP's held-out children, at a cost that leaves half worth treating."""
    gains = defaultdict(list)
    for number in range(1, 11):
        (rows, effects), used = _ihdp(number), np.random.default_rng(1000 + number).random(747) < 0.7
        rows["reward"] -= (cost := np.median(effects)) * rows["action"]
        x, gain = rows.filter(like="obs_"), (effects - cost)[~used] / effects.std()
        peer = _double_ml(x[used], *(rows[used][name].to_numpy() for name in ("action", "reward")))
        theirs = peer.policy_tree(x[used].reset_index(drop=True), depth=2).predict(x[~used])["pred_treatment"]
        ours = rayca.fit(rows[used], unconfounded=True, tree=2).predict(x[~used])["recommended"]
        for name, treated in (("rayca", ours), ("DoubleML", theirs)):
            gains[name].append((gain * treated.to_numpy(float)).mean())
    return _compared(gains, "DoubleML")


def policies() -> Figures:
    return {"warfarin": warfarin(), "IHDP, trees": _trees()}


def _beside_the_trial(pairs: Iterable[tuple[pd.DataFrame, pd.DataFrame]], truth: float, **columns: Any) -> Figures:
    rows, refused = [], 0
    for log, trial in pairs:
        try:
            said = rayca.fit(log, trial, **columns).summary
        except rayca.InputError:
            refused += 1
            continue
        rows.append([_three(each["effects"][0]) for each in (said, said["baselines"]["no-obs"])])
    estimate, low, high = np.transpose(rows)
    return {
        "covered": ((low <= truth) & (truth <= high)).mean(axis=1).tolist(),
        "rmse": np.sqrt(((estimate - truth) ** 2).mean(axis=1)).tolist(),
        "width": (high - low).mean(axis=1).tolist(),
        "narrower": np.less(*(high - low)).mean(),
        "refused": refused,
    }


def star(seeds: Iterable[int], size: int = 200) -> Figures:
    """In the log, the pupils who did well for their background mostly had small classes."""
    pupils = _of_r("STAR.rda", "STAR").query("stark in ['small', 'regular']").dropna(subset=["readk", "mathk"])
    pupils = pupils[_PUPIL].assign(
        action=1 * (pupils["stark"] == "small"), reward=(pupils["readk"] + pupils["mathk"]).astype(float)
    )
    rank = pupils.groupby("action")["reward"].rank(pct=True)

    def cut(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        trial, wants_small = (
            pupils.sample(size, random_state=seed),
            np.random.default_rng(seed).random(len(rank)) < 0.2 + 0.6 * rank,
        )
        return pupils[wants_small == pupils["action"]].drop(trial.index, errors="ignore"), trial

    truth = pupils.groupby("action")["reward"].mean().diff()[1]
    return _beside_the_trial(map(cut, seeds), truth, obs=_PUPIL, reference=0, assigned_by=_PUPIL)


def wsc(seeds: Iterable[int], width: int, size: int) -> Figures:
    study = pd.read_csv(DATA / "wsc" / "df2200_cleaned.csv")
    obs, truth = list(study.columns[:width]), study.groupby("mathGrp")["mathPost"].mean().diff()[1]
    trials = (study.sample(size, random_state=seed) for seed in seeds)
    kept = [*obs, "mathGrp", "mathPost"]
    pairs = ((study.drop(trial.index).query("mathGrp == mathSel")[kept], trial[kept]) for trial in trials)
    return _beside_the_trial(pairs, truth, obs=obs, action="mathGrp", reward="mathPost", reference=0, assigned_by=obs)


def rotterdam() -> Figures:
    """The registry's node-positive patients are the log. GBSG gave hormones partly at random."""
    log, trial = _of_r("cancer.rda", "rotterdam").query("nodes > 0"), _of_r("cancer.rda", "gbsg")
    log = log.assign(status=log["recur"] | log["death"], rfstime=np.where(log["recur"], log["rtime"], log["dtime"]))
    obs = ["age", "meno", "nodes", "pgr", "er", "grade"]
    flags = {"obs": obs, "action": "hormon", "reward": "rfstime", "event": "status", "follow_up": 1826, "reference": 0}
    said = rayca.fit(
        *(each[[*obs, "hormon", "rfstime", "status"]] for each in (log, trial)), assigned_by=obs, **flags
    ).summary
    return {"both": _three(said["effects"][0]), "the trial alone": _three(said["baselines"]["no-obs"]["effects"][0])}


def with_a_log() -> Figures:
    """Each list holds the figure for log and trial, and then for the trial alone."""
    seeds = range(1000, 1060)
    return {
        "STAR": star(seeds),
        **{f"WSC, {width} covariates, trial of 50": wsc(seeds, width, 50) for width in (0, 25)},
        "Rotterdam and GBSG": rotterdam(),
    }
