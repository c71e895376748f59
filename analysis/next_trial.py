"""How well planned and random trials measure a fit's policy.

python analysis/next_trial.py          the table and the figure, from the stored rows
python analysis/next_trial.py RUNS     first add rows for any new fits that tune_configs/next_trial.yaml kept in RUNS
"""

import re
import sys
from pathlib import Path

import pandas as pd
from experiment import show
from matplotlib.figure import Figure

import rayca

FOLDER = Path(__file__).parent / "trials"
SIZES, REPEATS = (50, 200, 800), 2


def trials_of(folder: str, run: pd.Series) -> list[dict]:
    task, found = run.task.replace("SEED", str(run.seed)), []
    fit = rayca.load(folder, run=run.run_id)
    plan = rayca.plan(fit, seed=run.seed)
    truth = rayca.evaluate(fit.policy, task, episodes=max(3000, int(run.test_episodes)))["return"]
    powers = {size: rayca.plan(plan, episodes=size, seed=run.seed).summary["power"] for size in SIZES}
    for design, policy, repeats in (("planned", plan, REPEATS), ("random", None, 1)):
        for repeat in range(repeats):
            trial = rayca.collect(task, episodes=SIZES[-1], policy=policy, seed=10 * run.seed + repeat)
            for size in SIZES:
                said = rayca.assess(fit, trial=trial[trial["episode"] < size])
                value = said["policy"]
                found.append(
                    {"problem": run.problem, "seed": run.seed, "design": design, "episodes": size}
                    | {"covered": value["low"] <= truth <= value["high"], "width": value["high"] - value["low"]}
                    | {"answered": said["checks"][0]["passed"], "settled": said["advice"] != "test"}
                    | {"wrongly_adopted": said["advice"] == "adopt" and truth <= fit.findings.status_quo.estimate}
                    | {"power": powers[size] if policy else None}
                )
    return found


def drawn(means: pd.DataFrame) -> Figure:
    problems = means.groupby("problem")
    figure = Figure(figsize=(2.6 * len(problems), 2.8), layout="constrained")
    for axes, (problem, own) in zip(figure.subplots(1, len(problems), sharey=True), problems, strict=True):
        for design, rows in own.groupby("design"):
            axes.plot(rows["episodes"], rows["settled"], "o-", label=design)
        planned = own[own["design"] == "planned"]
        axes.plot(planned["episodes"], planned["power"], ":", color="black", label="stated by the plan")
        axes.set(title=problem, xscale="log", xlabel="new episodes", ylim=(-0.05, 1.05))
        axes.set_xticks(SIZES, map(str, SIZES))
        axes.minorticks_off()
    figure.axes[0].set_ylabel("trials that settle the advice")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


FOLDER.mkdir(exist_ok=True)
for folder in sys.argv[1:]:
    for problem, runs in pd.read_parquet(Path(folder, "results")).groupby("problem"):
        file = FOLDER / (re.sub(r"\W+", "_", problem) + ".csv")
        done = pd.read_csv(file)["seed"] if file.exists() else []
        for _, run in runs[~runs["seed"].isin(done)].iterrows():
            rows = pd.DataFrame(trials_of(folder, run))
            rows.to_csv(file, mode="a", header=not file.exists(), index=False, float_format="%.4g")
trials = pd.concat(map(pd.read_csv, sorted(FOLDER.glob("*.csv")))).groupby(["problem", "design", "episodes"])
shares = dict.fromkeys(["answered", "covered", "settled", "power", "wrongly_adopted"], "mean")
table = trials.agg({"seed": "nunique", "width": "median"} | shares).reset_index()
show(table)
if not sys.argv[1:]:
    drawn(table).savefig(FOLDER.parents[1] / "docs" / "figures" / "next_trial.png", dpi=110)
