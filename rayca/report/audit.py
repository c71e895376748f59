"""How a study's promises and advice held, in tasks whose truth is known."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rayca.metrics.scores import advice_regret, interval_score
from rayca.report.study import Study

_KINDS = ("improvement", "actions", "effects")


def scored_runs(study: Study) -> pd.DataFrame:
    """The scores are worked out here, so that rows stored without them are scored alike."""
    runs = study.rows.dropna(subset="status_quo_return").infer_objects()
    low, high, truth = runs["imagined_low"], runs["imagined_high"], runs["return"]
    gain = np.where(runs["minimise"].isin([True]), -1, 1) * (truth - runs["status_quo_return"])
    return runs.assign(
        width=high - low,
        adopted=runs["advice"] == "adopt",
        at_stake=gain.abs(),
        bias=runs["imagined_return"] - truth,
        interval_score=interval_score(low, high, truth, runs["level"].fillna(study.defaults["level"])),
        advice_regret=advice_regret(gain, runs["advice"] == "adopt"),
        wrongly_adopted=runs["wrongly_adopted"].where(runs["gain_adopted"].isna()),
    )


def _groups(study: Study) -> pd.api.typing.DataFrameGroupBy:
    keys = [*study.keys, *["method"] * (len(study.methods) > 1 or not study.keys)]
    return scored_runs(study).groupby(keys, dropna=False)


def audit_table(study: Study) -> pd.DataFrame:
    """Return a row for each cell and method that gives intervals."""
    table = _groups(study).agg(
        seeds=("seed", "size"),
        coverage=("covered", "mean"),
        bias=("bias", "mean"),
        interval_score=("interval_score", "mean"),
        regret=("advice_regret", "mean"),
        adopted=("adopted", "mean"),
        wrongly=("wrongly_adopted", "mean"),
        real_gains=("gain_adopted", "count"),
        of_those_adopted=("gain_adopted", "mean"),
        policy=("return", "mean"),
        status_quo=("status_quo_return", "mean"),
        imitation=("imitation_return", "mean"),
        best_known=("best_return", "mean"),
        width=("width", "median"),
        cpu_seconds=("cpu_seconds", "mean"),
    )
    return table.dropna(axis=1, how="all").reset_index()


def figures_table(study: Study) -> pd.DataFrame:
    """Return the same for the other stated figures, where the metric `figures` scored them."""
    names = [f"{kind}_{score}" for kind in _KINDS for score in ("covered", "bias", "interval_score")]
    table = _groups(study)[[name for name in names if name in study.rows]].mean()
    return table.dropna(axis=1, how="all").dropna(how="all").reset_index()


def overall(study: Study) -> dict[str, float]:
    """Return figures over all problems. Rewards differ in scale, so each is a share or a geometric mean."""
    runs = scored_runs(study)
    means = runs.assign(square=runs["bias"] ** 2).groupby("problem").mean(numeric_only=True)
    stakes = means[means["at_stake"] > 0]
    return {
        "runs": len(runs),
        "coverage": runs["covered"].mean(),
        "bias_share": (means["bias"] ** 2 / means["square"]).median(),
        "interval_score": float(np.exp(np.log(means["interval_score"].clip(lower=1e-300)).mean())),
        "regret_share": (stakes["advice_regret"] / stakes["at_stake"]).mean(),
        "without_a_gain": runs["wrongly_adopted"].count(),
        "wrongly_adopted": int(runs["wrongly_adopted"].sum()),
        "real_gains": runs["gain_adopted"].count(),
        "gains_adopted": int(runs["gain_adopted"].sum()),
    }
