"""Several fits that the data cannot tell apart, at a state count and prior chosen by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass

from rayca.core import Array, Rng
from rayca.models.latent.corpus import Corpus
from rayca.models.latent.em import Fitter
from rayca.models.latent.kernels import Tables
from rayca.models.latent.layout import normalised
from rayca.models.latent.priors import Prior, drawn
from rayca.models.latent.validation import Validated, Validator
from rayca.tabular.pomdp import Pomdp

_STATE_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_MAX_CELLS = 2**16  # of the transition table; a larger one is fitted only on request
_FIRST_STARTS, _MORE_STARTS = 6, 18
_FEWEST, _MOST = 4, 8


@dataclass(frozen=True, eq=False)
class Member:
    model: Pomdp  # the posterior mean
    concentration: Tables
    visits: Array  # (actions, Z): how often the data take each action in each state
    prior: Prior

    def draw(self, rng: Rng) -> Pomdp:
        return normalised(self.model.alphabet, drawn(self.concentration, rng), self.model.horizon)


def fit_ensemble(corpus: Corpus, horizon: int, states: int | None, updates: int | None, rng: Rng) -> list[Member]:
    """Return the plausible fits, best first.

    Spare states let a fit explain the trial away as a rare kind of episode, and take the log at face value.
    So state counts are tried from below, until two in a row bring no gain.
    """
    validator, actions = Validator(corpus, rng), len(corpus.alphabet.actions)
    sizes = [states] if states else [size for size in _STATE_COUNTS if actions * size**2 <= _MAX_CELLS]
    fits: list[Validated] = []

    def best_size() -> int:
        return max(fits, key=validator.score).states

    for position, size in enumerate(sizes):
        fits += _fits(corpus, size, updates, _FIRST_STARTS, validator, rng)
        if position - sizes.index(best_size()) == 2:
            break
    fits += _fits(corpus, best_size(), updates, _MORE_STARTS, validator, rng)
    fits.sort(key=validator.score, reverse=True)
    kept = [fit for rank, fit in enumerate(fits) if rank < _FEWEST or validator.is_plausible(fit, fits[0])]
    return [_member(corpus, fit, horizon) for fit in kept[:_MOST]]


def _fits(
    corpus: Corpus, states: int, updates: int | None, count: int, validator: Validator, rng: Rng
) -> list[Validated]:
    """While a fit finds its states the trial is as heavy as the log, and only then falls to its true weight."""
    small = states <= 16
    fitter, updates = Fitter(corpus, states, 400 if small else 800, rng), updates or (600 if small else 1500)
    boost, fits = fitter.parity if small else fitter.parity**0.5, []
    layout = fitter.layout
    for start in range(count):
        tables = layout.anchored(rng) if start % 2 else layout.random(rng)
        fitter.improve(tables, -(-2 * updates // 3), boost, settled=None)
        fitter.improve(tables, -(-updates // 3), boost)
        fits.append(validator.validate(validator.settle(tables, layout), layout))
    return fits


def _member(corpus: Corpus, fit: Validated, horizon: int) -> Member:
    concentration = fit.prior.added_to(fit.counts)
    model = normalised(corpus.alphabet, concentration, horizon)
    return Member(model, concentration, fit.counts.transition.sum(axis=2), fit.prior)
