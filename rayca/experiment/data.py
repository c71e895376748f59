"""The episodes that a run fits, and what it is judged by."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rayca.core.types import Array, Episodes, concatenate, in_stretches, ragged_range, stream
from rayca.errors import InputError
from rayca.experiment.run import RunSettings
from rayca.experiment.within_study import split_study
from rayca.tasks.task import Task
from rayca.workflows.collect import collect

_STRETCHES = 20


@dataclass(frozen=True, eq=False)
class Files:
    """A user's data. The episodes of the log come first, and may have been declared unconfounded."""

    episodes: Episodes
    log_episodes: int

    @cached_property
    def fingerprint(self) -> str:
        """Several sites are split site by site, which rows stored without this mark were not."""
        return self.episodes.fingerprint() + "-sites" * bool(self.episodes.domains.any())

    @cached_property
    def splittable(self) -> Files:
        """A site's only series is cut into stretches, so that some can be held out."""
        data = self.episodes
        alone = ~data.confounded & (np.bincount(data.domains, ~data.confounded)[data.domains] == 1)
        pieces = np.where(alone & (data.lengths >= 5 * _STRETCHES), _STRETCHES, 1)
        return self if pieces.max() == 1 else Files(in_stretches(data, pieces), int(pieces[: self.log_episodes].sum()))


class RunData(NamedTuple):
    training: Episodes
    held_out: Episodes | None = None
    all_episodes: Episodes | None = None
    true_effect: float | None = None
    from_log: Array | None = None


def data_of(run: RunSettings, files: Files | None, horizon: int | None) -> RunData:
    if files is None:
        episodes = collected(run, horizon)
        return RunData(episodes, from_log=np.arange(len(episodes)) < (run.log_episodes or 0))
    if run.preference:
        episodes, truth = split_study(run, files.episodes)
        return RunData(episodes, true_effect=truth)
    return split(run, files)


def collected(run: RunSettings, horizon: int | None, most: int | None = None) -> Episodes:
    """Return the log and the trial of a run on a task, or a sample with `most` episodes in place of each."""
    task = run.system
    steps = run.steps or (None if run.trial_episodes or run.unconfounded else task.steps)
    wanted = [(run.log_episodes, None, run.expert), (run.trial_episodes, steps, None)]
    sizes = [(most, None, size[2]) if most else size for size in wanted if any(size[:2])]
    episodes = concatenate([_collected(task, *size, run.episode_steps or horizon, run.seed) for size in sizes])
    return episodes.marked(confounded=False) if run.unconfounded else episodes


@lru_cache(maxsize=4)
def _collected(
    task: Task, episodes: int | None, steps: int | None, expert: str | None, horizon: int | None, seed: int
) -> Episodes:
    return collect(task, episodes=episodes, steps=steps, expert=expert, horizon=horizon, seed=seed)


def split(run: RunSettings, files: Files) -> RunData:
    """Hold out a share of the unconfounded episodes, and keep as many of the others as the run asks for."""
    files = files.splittable
    data = files.episodes
    log, trial = (
        _site_by_site(stream(run.seed, name).permutation(np.flatnonzero(data.confounded == confounded)), data.domains)
        for name, confounded in (("split log", True), ("split trial", False))
    )
    if len(trial) < 2:
        raise InputError(
            "a sweep over files, or a search, is scored on held-out trial episodes.\nGive a trial of 2 or more."
        )
    held_out, trial = np.split(trial, [min(len(trial) - 1, max(1, round(run.holdout * len(trial))))])
    if run.log_episodes is not None and not len(log):  # an unconfounded log counts apart only when it is asked to
        log, trial = trial[trial < files.log_episodes], trial[trial >= files.log_episodes]
    trial = _site_by_site(trial, data.domains)
    for key, size, available in (
        ("log_episodes", run.log_episodes, log),
        ("trial_episodes", run.trial_episodes, trial),
    ):
        if size and size > len(available):
            raise InputError(f"{key} is {size}, but only {len(available)} are there to fit.\nLower it.")
    training = np.concatenate([_site_by_site(log, data.domains)[: run.log_episodes], trial[: run.trial_episodes]])
    if not len(training):
        raise InputError("a run would have no episodes.\nRaise trial_episodes or log_episodes.")
    return RunData(data.select(training), data.select(held_out), data, from_log=training < files.log_episodes)


def _site_by_site(order: Array, domains: Array) -> Array:
    """Reorder positions so that every prefix has each site's share, to within an episode."""
    sites = domains[order]
    sizes, rank = np.bincount(sites), np.empty(len(order))
    rank[np.argsort(sites, kind="stable")] = ragged_range(np.zeros_like(sizes), sizes)
    return order[np.argsort((rank + 0.5) / sizes[sites], kind="stable")]
