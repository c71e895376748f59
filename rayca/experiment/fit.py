"""Fitting users' data, with the baselines beside the chosen method."""

from typing import Any

from rayca.core import Episodes
from rayca.data.reader import Reading
from rayca.errors import InputError, choices, quoted
from rayca.experiment import latent, structural
from rayca.experiment.config import FitConfig
from rayca.experiment.fitted import Fit, Model
from rayca.models.structural.transitions import check_continuous
from rayca.policies.policy import Policy
from rayca.tabular.alphabet import Alphabet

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


def fit(reading: Reading, config: FitConfig, seed: int) -> Fit:
    episodes = reading.episodes
    method = config.method or structural.default_method(episodes)
    check_reading(reading, method)
    model, policy, found = (_structural if method in structural.METHODS else _latent)(episodes, method, config, seed)
    notes = [*episodes.warnings, *found.pop("warnings")]
    summary = {"method": method, **found, "horizon": model.horizon, "data": describe(episodes), "warnings": notes}
    return Fit(model, policy, summary, {**config.model_dump(), "seed": seed}, episodes.fingerprint())


def _structural(episodes: Episodes, method: str, config: FitConfig, seed: int) -> _Found:
    model, errors = structural.fit_model(episodes, method, config, seed)
    graph = model.graph.summary if model.graph else {"edges": structural.every_edge(model.schema), "edge_details": []}
    return model, None, {**graph, "heldout_error": errors, "warnings": structural.cautions(episodes, model, errors)}


def _latent(episodes: Episodes, method: str, config: FitConfig, seed: int) -> _Found:
    alphabet = Alphabet.of(episodes, config.bins)
    chosen = latent.solve(episodes, alphabet, method, config, seed)
    estimates = {method: latent.summarise(chosen, seed)}
    for other in latent.METHODS:
        if other not in estimates and len(latent.as_seen_by(other, episodes)):
            estimates[other] = latent.summarise(latent.solve(episodes, alphabet, other, config, seed), seed)
    baselines = {name: each for name, each in estimates.items() if name != "augmented" or name != method}
    notes = latent.cautions(episodes, alphabet, config)
    return chosen.model, chosen.policy, {**estimates[method], "baselines": baselines, "warnings": notes}


def describe(episodes: Episodes) -> dict[str, Any]:
    """Return what was read, and as what."""
    schema = episodes.schema
    return {
        "log_episodes": int(episodes.confounded.sum()),
        "trial_episodes": int((~episodes.confounded).sum()),
        "steps": len(episodes.actions),
        "observations": {each.name: "numbers" if each.labels is None else "labels" for each in schema.observations},
        "actions": {each.name: "continuous" if each.labels is None else "discrete" for each in schema.actions},
        "reward": schema.reward,
    }
