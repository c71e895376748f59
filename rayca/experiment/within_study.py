"""A log and a trial with a known truth, cut from one randomised study that asked everyone what they preferred."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Episodes, concatenate, stream
from rayca.data.translate import Translation
from rayca.errors import InputError, choices, quoted
from rayca.experiment.run import RunSettings


def split_study(run: RunSettings, study: Episodes) -> tuple[Episodes, float]:
    """Return the data of one seed, and the whole study's effect of the first action over the second.

    The trial is a random sample. The log is those of the rest who happened to get what they preferred,
    which is what a log of free choices would hold.
    """
    columns, action = study.schema.observations, study.schema.actions[0]
    names = [column.name for column in columns]
    if run.preference not in names:
        raise InputError(
            f"preference {quoted(run.preference)} is not among obs.\n{choices(run.preference or '', names)}"
        )
    if (
        study.confounded.any()
        or study.lengths.max() > 1
        or len(study.schema.actions) > 1
        or len(action.labels or ()) != 2
    ):
        raise InputError("preference needs a trial of single decisions between two actions, and no log.\nRemove it.")
    if not 2 <= (run.trial_episodes or 0) < len(study):
        raise InputError(f"preference needs the size of the trial.\nSet trial_episodes, from 2 to {len(study) - 1}.")
    at = names.index(run.preference)
    as_action = Translation([replace(columns[at], name=action.name)], [action], "the study")
    content = as_action(study.observations[study.first_rows, at : at + 1])[:, 0] == study.actions[:, 0]
    blind = replace(
        study,
        schema=replace(study.schema, observations=columns[:at] + columns[at + 1 :]),
        observations=np.delete(study.observations, at, axis=1),
    )
    trial, rest = np.split(stream(run.seed, "study").permutation(len(study)), [run.trial_episodes or 0])
    log = blind.select(rest[content[rest]][: run.log_episodes]).marked(confounded=True)
    first, second = (study.rewards[study.actions[:, 0] == code].mean() for code in (0, 1))
    return concatenate([log, blind.select(trial)]), float(first - second)
