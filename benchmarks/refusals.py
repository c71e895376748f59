"""How often a clean study is stopped: on the audit's problems, and on public trials.

SHARED_DATA names the folder that holds pomdp/, wsc/ and hillstrom/; docs/results.md says where those come from.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

import rayca
from benchmarks.measuring import Figures
from rayca.data.columns import Columns
from rayca.data.design.allocation import refuse_pooling
from rayca.data.design.review import reviewed
from rayca.data.reader import read
from rayca.evaluation.compatibility import mismatches
from rayca.tabular.alphabet import Alphabet
from rayca.tasks import make_task

Study = tuple[str, pd.DataFrame | None, pd.DataFrame | None, dict[str, Any]]
SEEDS = range(2000, 2010)
AUDIT = Path(__file__).parents[1] / "tune_configs" / "audit.yaml"
DATA = Path(os.environ.get("SHARED_DATA", Path(__file__).parents[2] / "shared" / "data"))


def with_extras(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Add what an export usually has, and what has nothing to do with the study."""
    case = pd.factorize(frame["episode"])[0] if "episode" in frame else np.arange(len(frame))
    count = case.max() + 1
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.integers(365, size=count)), "D")
    extras = {
        "patient_id": 1000 + np.arange(count),
        "name": np.char.add("person ", rng.integers(20 * count, size=count).astype(str)),
        "enrolled": days.strftime("%d/%m/%Y").to_numpy(),
        "weight": rng.normal(78, 12, count).round(1),
        "status": rng.choice(["single", "married"], count),
        "n_children": rng.poisson(1.2, count),
        "town": rng.zipf(1.5, count).clip(max=300).astype(str),
    }
    return frame.assign(**{name: values[case] for name, values in extras.items()}, noise=rng.lognormal(size=len(frame)))


def of_the_audit() -> Iterator[Study]:
    for case in yaml.safe_load(AUDIT.read_text())["cases"]:
        for seed in SEEDS:
            task, rng = case["task"].replace("SEED", str(seed)), np.random.default_rng(seed)
            shared, log, trial = {"horizon": case.get("horizon"), "seed": seed}, None, None
            if "log_episodes" in case:
                log = rayca.collect(task, episodes=case["log_episodes"], expert=case["expert"], **shared)
            if not case.get("unconfounded"):
                steps = None if "trial_episodes" in case else make_task(task).steps
                trial = rayca.collect(task, episodes=case.get("trial_episodes"), steps=steps, **shared)
            files = (None if each is None else with_extras(each, rng) for each in (log, trial))
            yield case["problem"], *files, {"unconfounded": case.get("unconfounded", False)}


def of_public_trials() -> Iterator[Study]:
    """Each whole, and in random parts of several sizes, with every outcome, and with its covariates or without."""
    emails, short, full = map(pd.read_csv, ("hillstrom/emails.csv.gz", "wsc/everyone.csv", "wsc/df2200_cleaned.csv"))
    for name, frame, action, rewards, covariates in (
        ("Hillstrom", emails, "segment", ("visit", "conversion", "spend"), tuple(emails)[:8]),
        ("WSC", short, "training", ("score", "passed"), ("pretest", "preferred")),
        ("WSC as published", full, "mathGrp", ("mathPost", "vocabPost"), tuple(full)[:25]),
    ):
        sizes = [size for size in (200, 1000, 10_000) if size < len(frame)]
        parts = [frame.sample(size, random_state=seed).sort_index() for size in sizes for seed in SEEDS]
        for part in (frame, *parts):
            for flags in ({"reward": reward, "obs": obs} for reward in rewards for obs in (covariates, None)):
                yield name, None, part, {"action": action, **flags}


def counted(studies: Iterable[Study]) -> Figures:
    tried, refused, apart = 0, Counter[str](), Counter[str]()
    with chdir(DATA):
        for name, log, trial, flags in studies:
            tried, unconfounded = tried + 1, flags.pop("unconfounded", False)
            try:
                episodes = reviewed(read(log, trial, Columns(**flags), unconfounded)).episodes
                refuse_pooling(episodes, "a model", by_site=False)
            except rayca.InputError as error:
                refused[name] += 1
                print(name, error, flush=True)
                continue
            if episodes.lengths.max() > 1 and episodes.confounded.any():
                apart[name] += bool(mismatches(episodes, Alphabet.of(episodes, 12)))
    return {"studies": tried, "refused": dict(refused), "called_a_mismatch": dict(+apart)}


def audit() -> Figures:
    return counted(of_the_audit())


def public() -> Figures:
    return counted(of_public_trials())
