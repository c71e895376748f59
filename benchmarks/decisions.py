"""The default fit of one decision: its policies beside the peers', its intervals, two real trials, and its speed."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import rayca
from benchmarks.commands import RAYCA, cost
from benchmarks.decision_problems import PROBLEMS, Array, Drawn, Problem
from benchmarks.measuring import Figures, fastest, timed

DATA = Path(__file__).parents[2] / "shared" / "data"
FIRST_SEED = 1000
_WRITE = """
import dataclasses, sys, numpy
from benchmarks.decision_problems import PROBLEMS
width, rows, size, log, trial = sys.argv[1:]
problem, rng = dataclasses.replace(PROBLEMS["smooth effect"], width=int(width)), numpy.random.default_rng(1000)
problem.rows(int(rows), True, rng).to_parquet(log)
problem.rows(int(size), False, rng).to_parquet(trial)
"""


def _seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def _by_seed(count: int, measure: Callable[[int], Figures]) -> pd.DataFrame:
    """The review stops a clean study now and then. Such a seed has only the column `refused`."""
    rows = []
    for seed in _seeds(count):
        try:
            rows.append(measure(seed) | {"refused": False})
        except rayca.InputError:
            rows.append({"refused": True})
    return pd.DataFrame(rows).astype(float)


def _treats(fitted: object, data: Drawn) -> Array:
    return rayca.predict(fitted, data.fresh)["recommended"].to_numpy(int)


def _shares_of_the_gain(problem: Problem, seed: int) -> Figures:
    from benchmarks.decision_peers import econml, kallus

    data = problem.draw(seed)
    policies = {
        "rayca": _treats(rayca.fit(data.log, data.trial), data),
        "trial alone": _treats(rayca.fit(trial=data.trial), data),
        "log alone": _treats(rayca.fit(data.log, unconfounded=True), data),
        "Kallus": kallus(data) > 0,
    } | {peer: effect > 0 for peer, effect in econml(data).items()}
    return {method: data.share_of_the_gain(treated) for method, treated in policies.items()}


def peers() -> Figures:
    """The share of the attainable gain, and Wilcoxon's test against the best of the others."""
    found = {}
    for name, problem in PROBLEMS.items():
        if not name.startswith("no effect"):
            shares = _by_seed(20, partial(_shares_of_the_gain, problem))
            best = shares.drop(columns=["rayca", "refused"]).mean().idxmax()
            test = stats.wilcoxon(shares["rayca"], shares[best], nan_policy="omit")
            found[name] = shares.mean().to_dict() | {"best other": best, "p": test.pvalue}
    return found


def trial_saved() -> Figures:
    """The share of the gain that a trial alone reaches, by its size, where the effect is smooth."""
    problem = PROBLEMS["smooth effect"]

    def shares(seed: int) -> Figures:
        data, sizes = problem.draw(seed), (200, 400, 600, 800, 1200, 1600)
        fits = {str(size): rayca.fit(trial=problem.draw(seed, 0, size).trial) for size in sizes}
        fits["200 and the log"] = rayca.fit(data.log, data.trial)
        return {name: data.share_of_the_gain(_treats(each, data)) for name, each in fits.items()}

    return _by_seed(40, shares).mean().to_dict()


def _held(problem: Problem, seed: int) -> Figures:
    data = problem.draw(seed)
    fitted = rayca.fit(data.log, data.trial)
    scored, said = fitted.predict(data.fresh), fitted.findings
    truth, effect, treated = data.value(scored["recommended"].to_numpy(int)), said.effects[0], data.values[:, 1]
    return {
        "policy": said.policy.low <= truth <= said.policy.high,
        "effect": effect.low <= -np.diff(data.values).mean() <= effect.high,
        "one case": ((scored["low_1"] <= treated) & (treated <= scored["high_1"])).mean(),
        "adopted": said.advice == "adopt",
        "wrongly adopted": said.advice == "adopt" and truth <= data.today + 1e-9,
    }


def coverage() -> Figures:
    """How often each kind of 90% interval holds the truth, and how often the advice is to adopt."""
    return {name: _by_seed(60, partial(_held, problem)).mean().to_dict() for name, problem in PROBLEMS.items()}


def hillstrom() -> Figures:
    """Whom the policy mails at a cost of 0.04, and what that earns among customers held out.

    The log keeps those who got the arm that a marketer preferred, who went by `recency` and `history`.
    The fit sees neither.
    """
    everyone = pd.read_csv(DATA / "hillstrom" / "emails.csv.gz").query("segment != 'Mens E-Mail'")
    everyone = everyone.assign(action=np.where(everyone["segment"] == "No E-Mail", "none", "mail"))
    keen = np.log(everyone["history"]) - everyone["recency"] / 3.5
    columns, rows = {"obs": "mens,womens,zip_code,newbie,channel", "reward": "visit", "cost": {"mail": 0.04}}, []
    for seed in _seeds(20):
        rng = np.random.default_rng(seed)
        prefers = np.where(keen - keen.median() > rng.logistic(size=len(keen)), "mail", "none")
        shuffled = everyone.assign(prefers=prefers).iloc[rng.permutation(len(everyone))]
        trial, held_out, log = shuffled[:1000], shuffled[1000:16_000], shuffled[16_000:].query("action == prefers")
        mailed, women = (held_out["action"] == "mail").to_numpy(), (held_out["womens"] == 1).to_numpy()
        gain = (4 * mailed - 2) * (held_out["visit"] - held_out["visit"].mean()).to_numpy() - 0.04
        fits = {"rayca": rayca.fit(log, trial, **columns), "trial alone": rayca.fit(trial=trial, **columns)}
        unused = "recency,history,history_segment,conversion,spend"
        fits["log alone"] = rayca.fit(log, unconfounded=True, ignore=unused, **columns)
        policies = {name: (it.predict(held_out)["recommended"] == "mail").to_numpy(bool) for name, it in fits.items()}
        for name, mails in (policies | {"womens == 1": women, "everyone": women | True}).items():
            shares = {"mailed where it pays": mails[women].mean(), "mailed elsewhere": mails[~women].mean()}
            rows.append({"policy": name, "gain per 1,000": 1000 * (gain * mails).mean(), **shares})
    return pd.DataFrame(rows).groupby("policy", sort=False).mean().to_dict("index")


def speed() -> Figures:
    """The whole command, from files to a stored fit with its report, and `Fit.predict` on a DataFrame."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        log, trial, out = (f"{folder}/{name}" for name in ("log.parquet", "trial.parquet", "out"))
        for rows, width, size in ((10_000, 20, 200), (10**6, 50, 1000)):
            cost(sys.executable, "-c", _WRITE, width, rows, size, log, trial)  # a child inherits our peak memory
            used = cost(RAYCA, "fit", "--log", log, "--trial", trial, "--out", out)
            found[f"{rows:,} rows"] = {key: used[key] for key in ("cpu_seconds", "peak_megabytes")}
            if rows < 10**6:
                found["10,000 rows"]["in a running process"] = fastest(lambda: rayca.fit(log, trial), 3)[0]
        cases, fitted = pd.read_parquet(log), rayca.load(out)
        return found | {"predicting a million": timed(lambda: fitted.predict(cases))[0]}
