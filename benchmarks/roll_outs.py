"""Roll-outs with a look after every ten episodes: how often they err, how soon they end, and how fast ONNX acts."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import rayca
from benchmarks.measuring import Figures, fastest
from rayca.evaluation.sequential import Scores

Array = np.ndarray
Rng = np.random.Generator
_EPISODES, _LEVEL = 1000, 0.9
# Each gives the returns of some episodes from their arms, their times and a covariate. None has a gain.
_NULLS: dict[str, Callable[[Array, Array, Array, Rng], Array]] = {
    "normal": lambda arm, time, x, rng: x + rng.normal(size=len(x)),
    "rare": lambda arm, time, x, rng: 1.0 * (rng.random(len(x)) < 0.01),
    "skewed": lambda arm, time, x, rng: rng.lognormal(0, 1.5, len(x)),
    "a rare disaster pays for a steady gain": lambda arm, time, x, rng: (
        x + arm * (1 - 50 * (rng.random(len(x)) < 0.02))
    ),
    "today has the rare windfalls": lambda arm, time, x, rng: np.where(arm, 1, 50 * (rng.random(len(x)) < 0.02)) + x,
    "drift": lambda arm, time, x, rng: 5 * time + np.sin(40 * time) + rng.normal(size=len(x)),
    "a wrong model": lambda arm, time, x, rng: -3 * x - 10 + rng.normal(size=len(x)),
}


def _settled_at(scores: Scores) -> tuple[int, int]:
    """Return the side of the first look that settles it, or 0, and the episodes by then."""
    paths = [scores.log_capitals(0, side)[9::10] > -np.log((1 - _LEVEL) / 2) for side in (1, -1)]
    if not (over := paths[0] | paths[1]).any():
        return 0, len(scores)
    return 1 if paths[0][over.argmax()] else -1, 10 * int(over.argmax() + 1)


def errors(count: int = 1000) -> Figures:
    """The limits come from 2,000 earlier episodes, as a fit's would. The model takes the covariate for the return."""
    found = {}
    for name, returns in _NULLS.items():
        sides = []
        for rng in map(np.random.default_rng, range(1000, 1000 + count)):
            earlier = returns(rng.random(2000) < 0.5, np.zeros(2000), rng.normal(size=2000), rng)
            arm, x = rng.random(_EPISODES) < 0.5, rng.normal(size=_EPISODES)
            now = returns(arm, np.linspace(0, 1, _EPISODES), x, rng)
            spread = earlier.std() / (10 if name == "a wrong model" else 1)
            sides.append(_settled_at(Scores.of(now, arm, x[:, None], (earlier.min(), earlier.max()), spread))[0])
        found[name] = {"adopted": np.mean(np.equal(sides, 1)), "stopped": np.mean(np.equal(sides, -1))}
    return found


def _of_one_fit(fitted: object, task: str, expert: str, count: int) -> dict[str, float] | None:
    """Draw roll-outs from 20,000 simulated episodes. A fixed trial is a one-sided test of means at the same level."""
    plan = rayca.plan(fitted, roll_out=True)
    rows = rayca.collect(task, episodes=20_000, policy=plan, expert=expert, seed=1000)
    by_episode = rows.groupby([name for name in ("domain", "episode") if name in rows])
    arm, pool = by_episode["arm"].first().eq("policy").to_numpy(), rayca.read(rows.drop(columns="arm"), propensity="")
    assert np.allclose(pool.returns, by_episode["reward"].sum())
    returns, guesses = pool.returns, plan.policy.guesses(pool.observations[pool.first_rows])
    gain, variance = returns[arm].mean() - returns[~arm].mean(), 2 * (returns[arm].var() + returns[~arm].var())
    if gain < 3 * np.sqrt(variance / len(arm)):
        return None
    rng, limits = np.random.default_rng(1000), (plan.policy.least, plan.policy.most)
    draws = (rng.integers(len(arm), size=_EPISODES) for _ in range(count))
    side, size = np.transpose(
        [_settled_at(Scores.of(returns[at], arm[at], guesses[at, None], limits, plan.policy.spread)) for at in draws]
    )
    power = np.clip((side == 1).mean(), 0.06, 1 - 1 / count)
    return {
        "by the fit": 1.0 * (fitted.summary["advice"] == "adopt"),
        "by the roll-out": (side == 1).mean(),
        "median episodes": np.median(size),
        "a fixed trial of that power": variance
        * ((special.ndtri((1 + _LEVEL) / 2) + special.ndtri(power)) / gain) ** 2,
        "a fixed trial of power 0.9": variance * ((special.ndtri((1 + _LEVEL) / 2) + special.ndtri(0.9)) / gain) ** 2,
    }


def gains(count: int = 200) -> Figures:
    """`RAYCA_FITS` names a sweep of the audit's problems with `keep: true`. A gain is real at three standard errors."""
    folder = Path(os.environ["RAYCA_FITS"])
    runs, found = pd.read_parquet(folder / "results"), []
    for run in runs.itertuples():
        fitted, task = rayca.load(folder, run=run.run_id), run.task.replace("SEED", str(run.seed))
        if figures := _of_one_fit(fitted, task, run.expert, count):
            found.append({"problem": run.problem, **figures})
    table = pd.DataFrame(found)
    table["by either"] = np.maximum(table["by the fit"], table["by the roll-out"])
    left = table[table["by the fit"] == 0]
    return {
        "fits": len(runs),
        "real gains": len(table),
        **table[["by the fit", "by the roll-out", "by either"]].mean(),
        "of those left by the fit": left.drop(columns=["problem", "by the fit", "by either"]).median().to_dict(),
        "sooner than a fixed trial": (table["median episodes"] <= table["a fixed trial of that power"]).mean(),
        "by problem": table.groupby("problem").mean().to_dict("index"),
    }


def acting() -> Figures:
    """Microseconds for one step through onnxruntime, on one thread. `RAYCA_FITS` as above."""
    import onnxruntime

    folder, found, options = Path(os.environ["RAYCA_FITS"]), {}, onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    stored = Path(__file__).parents[1] / "tests" / "formats" / "v1"
    runs = pd.read_parquet(folder / "results").groupby("problem")["run_id"].first()
    fits = {name: rayca.load(folder, run=run) for name, run in runs.items()}
    for name, fitted in (
        fits | {f"plant: {each}": rayca.load(stored / each) for each in ("structural", "plant")}
    ).items():
        with tempfile.TemporaryDirectory() as place:
            rayca.export(fitted, f"{place}/policy.onnx")
            runtime = onnxruntime.InferenceSession(f"{place}/policy.onnx", options)
        inputs = {each.name: np.zeros(each.shape) for each in runtime.get_inputs()}
        inputs["memory"] = runtime.run(None, inputs)[1]
        step = partial(runtime.run, ["action", "next_memory"], inputs)
        found[f"{name} ({type(fitted.policy.rule).__name__})"] = (
            1e3 * fastest(lambda step=step: [step() for _ in range(1000)], 5)[0]
        )
    return found
