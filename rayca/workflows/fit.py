"""Fitting users' data, with the baselines beside the chosen method."""

from typing import Any

import numpy as np

from rayca.core.types import Episodes
from rayca.data.folder import Folder
from rayca.data.reader import Reading
from rayca.errors import InputError, choices, quoted
from rayca.evidence.verdict import verdict
from rayca.methods.latent import method as latent
from rayca.methods.latent.policy_table import by_history
from rayca.methods.structural import method as structural
from rayca.models.structural.transitions import check_continuous
from rayca.policies.policy import Policy
from rayca.tabular.alphabet import Alphabet
from rayca.training import learn as train
from rayca.workflows.config import FitConfig
from rayca.workflows.fitted import Fit, Model

_Found = tuple[Model, Policy | None, dict[str, Any]]


def check_reading(reading: Reading, method: str) -> None:
    """Refuse a table that was read well but that the method cannot take."""
    if method in structural.METHODS:
        structural.check_unconfounded(reading.episodes, method)
        check_continuous(reading.episodes.schema)
        return
    table = reading.tables[0]
    if reading.episodes.schema.reward is None:
        raise InputError(
            f'{table.file}: there is no column "reward".\nName one with --reward. {choices("reward", table.header)}'
        )
    if reading.one_series:
        series = next(each for each in reading.tables if each.roles.time and not each.roles.episode)
        raise InputError(
            f"{series.file}, column {quoted(series.roles.time[0])}: there are times but no episodes.\n"
            "Name the column that groups the rows with --episode, or pass --one-step if each row stands alone. "
            "If nothing unrecorded drove the actions, --unconfounded selects the structural model, which takes series."
        )


def check_learner(config: FitConfig, method: str) -> None:
    if config.learner == ("none" if method in latent.METHODS else "planner"):
        raise InputError(f"{method} cannot take learner={config.learner}.\nLeave learner out, or choose dqn.")


def fit(reading: Reading, config: FitConfig, seed: int, folder: Folder | None = None) -> Fit:
    episodes = reading.episodes
    method = config.method or structural.default_method(episodes)
    check_reading(reading, method)
    check_learner(config, method)
    if method in structural.METHODS:
        model, policy, found = _structural(episodes, method, config, seed)
    else:
        model, policy, found = _latent(episodes, method, config, seed, folder)
    notes = [*episodes.warnings, *found.pop("warnings")]
    if folder:
        passed = method in latent.METHODS and latent.takes_passes(episodes, config)
        notes.append(
            f"The log has {folder.episodes:,} episodes. "
            + ("The last steps of the fit used them all, and the rest used" if passed else "The fit used")
            + f" a sample of {folder.sampled:,} (sample_rows)."
        )
    summary = {
        "method": method,
        **found,
        "horizon": model.horizon,
        "data": describe(episodes, folder),
        "warnings": notes,
    }
    return Fit(model, policy, summary, {**config.model_dump(), "seed": seed}, episodes.fingerprint())


def _structural(episodes: Episodes, method: str, config: FitConfig, seed: int) -> _Found:
    model, errors = structural.fit_model(episodes, method, config, seed)
    graph = model.graph.summary if model.graph else {"edges": structural.every_edge(model.schema), "edge_details": []}
    policy = train.in_structural_model(model, episodes, config, seed)
    imagined = train.imagine(model, policy, seed) if policy else {"warnings": []}
    if policy and config.ensemble:
        refits = structural.refits(model, episodes, method, config, seed)
        imagined["policy"] = train.ensemble_value(imagined["policy"]["estimate"], refits, policy, seed)
    notes = structural.cautions(episodes, model, errors) + imagined["warnings"]
    if policy and any(column.labels is None for column in model.schema.actions):
        notes.append(
            f"The policy takes each continuous action from {config.action_grid} evenly spaced values (action_grid)."
        )
    return model, policy, {**graph, "heldout_error": errors, **imagined, "warnings": notes}


def _latent(episodes: Episodes, method: str, config: FitConfig, seed: int, folder: Folder | None) -> _Found:
    alphabet = Alphabet.of(episodes, config.bins)
    chosen = latent.solve(episodes, alphabet, method, config, seed, folder)
    solutions = {method: chosen} | ({"no-obs": chosen} if chosen.mismatches else {})
    for other in latent.METHODS:
        if other not in solutions and len(latent.as_seen_by(other, episodes)):
            same = not episodes.confounded.any()  # with no log, all methods are one
            solutions[other] = chosen if same else latent.solve(episodes, alphabet, other, config, seed, folder)
    estimates = {name: latent.summarise(each, latent.as_seen_by(name, episodes)) for name, each in solutions.items()}
    found = (
        {} if config.preset else verdict(chosen.values, latent.as_seen_by(method, episodes)) | {"chosen": chosen.chosen}
    )
    if chosen.mismatches:
        found |= {"verdict": "mismatch", "mismatches": list(chosen.mismatches), "verdict_of_trial": found["verdict"]}
    found |= estimates[method]
    found["baselines"] = {name: each for name, each in estimates.items() if name != "augmented" or name != method}
    if episodes.confounded.any():
        found["bounds"] = latent.bounds(episodes, alphabet, chosen.model.horizon)
    found["policy_table"] = by_history(chosen.model, chosen.policy, seed) if chosen.table is None else chosen.table
    notes = [*chosen.mismatches, *latent.cautions(episodes, alphabet, config)]
    return chosen.model, chosen.policy, {**found, "warnings": notes}


def describe(episodes: Episodes, folder: Folder | None = None) -> dict[str, Any]:
    """Return what was read, and as what."""
    schema, counts, steps = episodes.schema, np.bincount(episodes.confounded, minlength=2), len(episodes.actions)
    if folder:
        counts[int(episodes.confounded[0])] += folder.episodes - folder.sampled
        steps += folder.steps - int(episodes.lengths[: folder.sampled].sum())
    return {
        "log_episodes": int(counts[1]),
        "trial_episodes": int(counts[0]),
        "steps": steps,
        "observations": {each.name: "numbers" if each.labels is None else "labels" for each in schema.observations},
        "actions": {each.name: "continuous" if each.labels is None else "discrete" for each in schema.actions},
        "reward": schema.reward,
    }
