"""What a user should know about how the latent model takes their data."""

from __future__ import annotations

from rayca.core.types import Episodes
from rayca.errors import quoted
from rayca.evaluation.one_decision import trial_warnings
from rayca.evaluation.two_regimes import ASSUMPTIONS
from rayca.methods.latent.settings import LatentSettings
from rayca.tabular.alphabet import Alphabet


def is_one_decision(episodes: Episodes, settings: LatentSettings) -> bool:
    return bool(episodes.lengths.max() == (settings.horizon or 1) == 1)


def assumptions(horizon: int) -> tuple[str, ...]:
    return (
        *ASSUMPTIONS,
        *["A few dozen hidden situations at most describe the system, and its rules do not change over time."]
        * (horizon > 1),
    )


def warnings_for(episodes: Episodes, alphabet: Alphabet, settings: LatentSettings) -> list[str]:
    schema, notes = episodes.schema, []
    names = [*(column.name for column in schema.observations), schema.reward]
    for name, levels in zip(names, alphabet.channels, strict=False):
        if levels.binned:
            notes.append(f"{quoted(name)} has many values, and was put in {len(levels)} bins, each worth its mean.")
    notes += alphabet.caveats(episodes) + trial_warnings(episodes, alphabet)
    if (settings.horizon or 0) > episodes.lengths.max():
        notes.append(f"The horizon is longer than any episode ({episodes.lengths.max()}); the values are extrapolated.")
    if not settings.preset and is_one_decision(episodes, settings) and (settings.states or settings.updates):
        notes.append("One decision has an exact answer, so states and updates change nothing without preset=single.")
    if schema.domain and len(schema.domain.labels or ()) > 1:
        notes.append(f"The latent model pools the domains of {quoted(schema.domain.name)}; add it to --obs to use it.")
    return notes
