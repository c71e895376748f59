"""Whether some episodes are better served by the sequence model than by the tabular one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayca.core.types import Episodes, cut_off, stream
from rayca.evaluation.estimate import Estimate
from rayca.methods.sequence.model.encoding import Encoding
from rayca.methods.sequence.model.fitting import Fitter
from rayca.tabular.alphabet import Alphabet

_TABULAR_STATES = 48  # the most that its default fit tries
_FEWEST_TRIAL_EPISODES, _MOST_STEPS = 16, 10_000
_QUICK_STATES, _QUICK_UPDATES, _BY_LUCK = (8, 32), 300, 0.025


def beats_tables(episodes: Episodes, alphabet: Alphabet) -> bool:
    """Tables cannot hold continuous columns or very many labels. Several columns of few labels are tried in both."""
    if any(levels.binned or len(levels) > _TABULAR_STATES for levels in alphabet.observations):
        return True
    if len(alphabet.observations) < 2 or (~episodes.confounded).sum() < _FEWEST_TRIAL_EPISODES:
        return False
    distinct = len(np.unique(np.nan_to_num(episodes.observations[:100_000], nan=-1), axis=0))
    return distinct * len(alphabet.actions) > _TABULAR_STATES and _predicts_better(episodes, alphabet)


def _predicts_better(episodes: Episodes, alphabet: Alphabet) -> bool:
    """Fit each quickly, without half of the trial. The tables stay unless they lose that half beyond chance."""
    from rayca.methods.latent.model.corpus import Corpus  # loads numba
    from rayca.methods.latent.model.em import EmSettings, fit_em

    rng, horizon = stream(0, "suitability"), int(episodes.lengths.max())
    observations = episodes.observations.copy()
    observations[episodes.row_of_step[episodes.ended] + 1] = np.nan  # only the tables would predict these
    episodes = replace(episodes, observations=observations)
    log, trial = (rng.permutation(np.flatnonzero(episodes.confounded == flag)) for flag in (True, False))
    log, trial = (
        each[: max(_FEWEST_TRIAL_EPISODES, _MOST_STEPS * len(episodes) // len(episodes.actions))]
        for each in (log, trial)
    )
    training, held_out = episodes.select(np.append(log, trial[::2])), episodes.select(trial[1::2])
    fitter = Fitter(training, Encoding.of(episodes, alphabet), horizon, _QUICK_UPDATES, "cpu")
    ours = fitter(2, np.ones(len(training), dtype=bool), rng).log_likelihood(held_out)
    leads = []
    for states in _QUICK_STATES:
        tables = fit_em(Corpus.of(training, alphabet), horizon, EmSettings(states), rng, None, None)
        first = tables.log_likelihood(cut_off(held_out, 0 * held_out.lengths))  # ours takes the first row as given
        # One episode that the tables call impossible must not drown the test in its variance.
        leads.append(ours - np.maximum(tables.log_likelihood(held_out) - first, 3 * ours))
    return all(Estimate.mean_of(lead, "episodes").clearly_positive(_BY_LUCK) for lead in leads)
