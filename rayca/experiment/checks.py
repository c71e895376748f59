"""Refusing a run that is bound to fail, before any run starts."""

from __future__ import annotations

from functools import lru_cache

from rayca.core.types import Episodes, concatenate
from rayca.errors import InputError
from rayca.experiment.data import Files, collected, data_of
from rayca.experiment.run import RunSettings
from rayca.protocols.method import Transferable
from rayca.tasks import make_task
from rayca.workflows.collect import collect
from rayca.workflows.config import Config
from rayca.workflows.fit import checked, is_settled, settled

_SAMPLE, _SAMPLED_STEPS = 64, 10_000


def with_method(config: Config, files: Files | None) -> Config:
    if is_settled(config):
        return config
    run = config.of(RunSettings)
    expert = run.expert if run.log_episodes and not run.unconfounded else None
    return settled(files.episodes if files else _sample_of(config["task"], expert), config)


@lru_cache
def _sample_of(name: str, expert: str | None) -> Episodes:
    """One sample stands for every run on a task, so that all its cells get one method."""
    task = make_task(name)
    if expert is None:
        return collect(task, episodes=_SAMPLE)
    return concatenate([collect(task, steps=_SAMPLED_STEPS, expert=each) for each in (expert, None)])


def check(config: Config, files: Files | None) -> None:
    run, method = config.of(RunSettings), config.method
    if run.transfer and (files or not isinstance(method, Transferable) or not run.domain):
        raise InputError(
            "transfer takes a structural or sequence fit to a domain of a task.\nSet task, method and domain."
        )
    if run.rounds > 1 and (files or (run.trial_episodes or 0) < run.rounds):
        raise InputError(
            "rounds divide trial_episodes, and collect them in a task.\nSet task, and enough trial_episodes."
        )
    if files:
        if run.expert or run.episode_steps or run.steps or run.domain or run.unconfounded:
            raise InputError(
                "expert, unconfounded, steps, episode_steps and domain belong to a task.\nRemove them here."
            )
        checked(data_of(run, files, None).training, config)
        return
    if run.preference:
        raise InputError("preference names a column of a file.\nRemove it from a sweep over a task.")
    task = run.system
    task.in_domains(run.domain)
    if run.expert:
        task.expert(run.expert)
    elif run.log_episodes:
        raise InputError(f"a log needs an expert.\nSet expert to one of: {', '.join(task.experts) or 'none here'}.")
    if method.needs_task:
        return
    if run.steps and run.trial_episodes:
        raise InputError("steps and trial_episodes both give the size of the trial.\nKeep one.")
    if not ((task.steps and not run.unconfounded) or run.steps or run.trial_episodes or run.log_episodes):
        raise InputError(
            f"{config['method']} would have no episodes.\nSet trial_episodes or steps, and log_episodes for a log."
        )
    try:
        checked(collected(run, config["horizon"], _SAMPLE), config)
    except InputError:  # perhaps only because the sample is small
        checked(collected(run, config["horizon"]), config)


def keys_in_use(config: Config, files: Files | None, searching: bool) -> set[str]:
    """Return the keys that bear on a run's result."""
    idle = {
        "sample_rows",
        *["target_steps"] * (config["transfer"] != "few-shot"),
        *["design"] * (config["rounds"] == 1),
    }
    idle |= {"test_episodes"} if files else set() if searching else {"holdout"}
    if config.method.needs_task:
        idle |= {"expert", "log_episodes", "trial_episodes", "steps", "episode_steps"}
    return (config.used | RunSettings.model_fields.keys()) - idle
