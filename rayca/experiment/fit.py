"""Fitting users' data, with the baselines beside the chosen method."""

from typing import Any

from rayca.core import Episodes
from rayca.data.reader import Reading
from rayca.errors import InputError, choices, quoted
from rayca.experiment import latent
from rayca.experiment.config import FitConfig
from rayca.experiment.fitted import Fit
from rayca.tabular.alphabet import Alphabet


def check_latent(reading: Reading) -> None:
    """Refuse a table that was read well but that the latent model cannot take."""
    table = reading.tables[0]
    if reading.episodes.schema.reward is None:
        raise InputError(
            f'{table.file}: there is no column "reward".\nName one with --reward. {choices("reward", table.header)}'
        )
    if reading.one_series:
        series = next(each for each in reading.tables if each.roles.time and not each.roles.episode)
        raise InputError(
            f"{series.file}, column {quoted(series.roles.time[0])}: there are times but no episodes.\n"
            "Name the column that groups the rows with --episode, or pass --one-step if each row stands alone."
        )


def fit(episodes: Episodes, config: FitConfig, seed: int) -> Fit:
    method: str = config.method or "augmented"
    alphabet = Alphabet.of(episodes, config.bins)
    chosen = latent.solve(episodes, alphabet, method, config, seed)
    estimates = {method: latent.summarise(chosen, seed)}
    for other in latent.METHODS:
        if other not in estimates and len(latent.as_seen_by(other, episodes)):
            estimates[other] = latent.summarise(latent.solve(episodes, alphabet, other, config, seed), seed)
    summary = {
        "method": method,
        **estimates[method],
        "baselines": {name: each for name, each in estimates.items() if name != "augmented" or name != method},
        "horizon": chosen.model.horizon,
        "data": describe(episodes),
        "warnings": [*episodes.warnings, *latent.cautions(episodes, alphabet, config)],
    }
    return Fit(chosen.model, chosen.policy, summary, {**config.model_dump(), "seed": seed}, episodes.fingerprint())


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
