"""One whole fit: on tiger beside the paper's own fitter, and on a GPU beside the CPU."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import rayca
from benchmarks.measuring import SEEDS, Figures, timed
from rayca.core.types import Episodes, concatenate
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.passes import expected_counts
from rayca.methods.latent.settings import LatentSettings
from rayca.methods.latent.solving import Fitting, one_fit
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp
from rayca.tasks import make_task
from rayca.tasks.tiger import EXPERTS
from rayca.workflows.collect import collect


def tiger_data(seed: int) -> Episodes:
    task = make_task("tiger")
    return concatenate(
        [collect(task, episodes=8192, expert="noisy_good", seed=seed), collect(task, episodes=32, seed=seed)]
    )


def fit_model(episodes: Episodes, preset: str, seed: int) -> Pomdp:
    return one_fit(Fitting(episodes, Alphabet.of(episodes, 12), 50, LatentSettings(preset=preset), seed))


def shortfall(model: Pomdp) -> float:
    """Return the nats an episode by which the model trails the true one, on a fresh log."""
    task = make_task("tiger")
    fresh = collect(task, episodes=16_384, expert="noisy_good", seed=9999)
    truth = replace(task.simulator, logging=np.repeat(EXPERTS["noisy_good"], 3, axis=0).T)
    best, reached = (expected_counts(each, Corpus.of(fresh, each.alphabet))[0] for each in (truth, model))
    return (best - reached) / len(fresh)


def tiger() -> Figures:
    fit_model(tiger_data(0), "single", 0)
    rows = []
    for seed in SEEDS:
        generating, episodes = timed(partial(tiger_data, seed))
        fitting, model = timed(partial(fit_model, episodes, "single", seed))
        rows.append((generating, fitting, shortfall(model)))
    generating, fitting, gaps = np.transpose(rows)
    paper, model = timed(partial(fit_model, tiger_data(SEEDS[0]), "paper", SEEDS[0]))
    return {
        "generating_seconds": generating.mean(),
        "fitting_seconds": fitting.mean(),
        "nats_below_the_truth": {"mean": gaps.mean(), "most": gaps.max()},
        "paper_preset": {
            "seconds": paper,
            "nats_below_the_truth": shortfall(model),
            "times_slower": paper / fitting[0],
        },
    }


def gpu() -> Figures:
    """Wall time of the same fits on one core and on a GPU."""
    import torch

    if not torch.cuda.is_available():
        return {"measured": False}
    rng, names = np.random.default_rng(1000), [f"obs_{at}" for at in range(50)]
    wide = pd.DataFrame(lfilter([1], [1, -0.8], rng.normal(size=(25_000, 50)), axis=0), columns=names)
    wide = wide.assign(episode=np.arange(len(wide)) // 100, action=rng.normal(size=len(wide)))
    carts, tiger = (
        rayca.collect("cartpole-windy-hd", steps=6000, seed=1000),
        rayca.collect("tiger", episodes=64, seed=1000),
    )
    fits = {
        "cartpole, acamda-flow": {"trial": carts, "learner": "none"},
        "cartpole, acamda": {"trial": carts, "method": "acamda", "learner": "none"},
        "50 variables, acamda-flow": {"trial": wide},
        "tiger, paper": {"trial": tiger, "preset": "paper", "updates": 200, "learner_steps": 40_000},
    }
    rayca.fit(trial=carts, method="d-mlp", updates=5, learner="none", device="cuda")  # CUDA takes seconds to start
    found: Figures = {"measured": True, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    for name, options in fits.items():
        cpu, cuda = (
            timed(partial(rayca.fit, device=each, **options), time.perf_counter)[0] for each in ("cpu", "cuda")
        )
        found[name] = {"cpu_seconds": cpu, "gpu_seconds": cuda, "speed_up": cpu / cuda}
    return found
