"""Several fits that the data cannot tell apart, at a state count and prior chosen by cross-validation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rayca.core.types import Episodes, Rng
from rayca.core.workers import parallel_map
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.em import Fitter
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.passes import Parts, Slices, full_pass
from rayca.methods.latent.model.posterior import Member
from rayca.methods.latent.model.validation import Validated, Validator

_STATE_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_MAX_CELLS = 2**16  # of the transition table; a larger one is fitted only on request
_FIRST_STARTS, _MORE_STARTS, _MOST_STARTS = 2, 4, 22  # at one state count
_FEW_STATES = 16
_FEWEST, _MOST = 4, 8
_FORGETTING_UPDATES, _FORGETTING_STEPS = 150, 1600


def fit_ensemble(
    corpus: Corpus,
    horizon: int,
    states: int | None,
    updates: int | None,
    rng: Rng,
    passes: int = 0,
    all_parts: Parts | None = None,
) -> list[Member]:
    """Return the plausible fits, best first."""
    kept = _searched(Validator(corpus, rng), _sizes(corpus, states), updates, rng)
    parts = all_parts or Slices(corpus)
    for _ in range(passes):
        kept = _recounted(kept, corpus, parts)
    return [Member(corpus, fit.counts, fit.prior, horizon) for fit in kept]


def fit_roughly(corpus: Corpus, horizon: int, states: int | None, updates: int | None, rng: Rng) -> Member:
    [best] = _searched(Validator(corpus, rng), _sizes(corpus, states), updates, rng, thoroughly=False)
    return Member(corpus, best.counts, best.prior, horizon)


def _sizes(corpus: Corpus, states: int | None) -> list[int]:
    actions = len(corpus.alphabet.actions)
    return [states] if states else [size for size in _STATE_COUNTS if actions * size**2 <= _MAX_CELLS]


def refitted(member: Member, episodes: Episodes, updates: int | None, rng: Rng) -> Member:
    """Fit some episodes alone, with the member's number of states and its prior.

    A fit that goes on from the member keeps some of the luck of the other episodes. So it serves only where fresh
    starts are clearly worse, and then what it kept is structure.
    """
    corpus, states = Corpus.of(episodes, member.corpus.alphabet), len(member.counts.initial)
    validator, fitter = Validator(corpus, rng), Fitter(corpus, states, _FORGETTING_STEPS)
    tables = fitter.improve(fitter.layout.from_pomdp(member.model), _FORGETTING_UPDATES, rng, 1.0)
    warm = validator.validate(validator.settle(tables, fitter.layout), fitter.layout)
    fresh = max((_start(states, updates, validator, (at, rng)) for at in range(_FIRST_STARTS)), key=validator.score)
    return Member(corpus, (fresh if validator.is_plausible(fresh, warm) else warm).counts, member.prior, member.horizon)


def _searched(
    validator: Validator, sizes: list[int], updates: int | None, rng: Rng, thoroughly: bool = True
) -> list[Validated]:
    """Spare states let a fit explain the trial away as a rare kind of episode, and take the log at face value.

    So state counts are tried from below, until two in a row bring no gain. A count with no states to spare is the
    hardest to fit, so the one under the best gets more starts. The best gets the most, as better fits choose a better
    policy. Where it is large a start is dear, and they stop once enough fits agree.
    """
    fits: list[Validated] = []
    starts = [0] * len(sizes)

    def start(at: int, count: int) -> int:
        """Return the position of the best state count so far."""
        jobs = list(enumerate(rng.spawn(count)))
        fits.extend(parallel_map(partial(_start, sizes[at], updates), validator, jobs, compiled=True))
        fits.sort(key=validator.score, reverse=True)
        starts[at] += count
        return sizes.index(fits[0].states)

    for position in range(len(sizes)):
        if position - (best := start(position, _FIRST_STARTS)) == 2:
            break
    while thoroughly:
        kept = [fit for rank, fit in enumerate(fits) if rank < _FEWEST or validator.is_plausible(fit, fits[0])]
        agreed = sizes[best] > _FEW_STATES and len(kept) >= _MOST and starts[best] > _FIRST_STARTS
        if best and starts[best - 1] == _FIRST_STARTS:
            best = start(best - 1, _MORE_STARTS)
        elif starts[best] < _MOST_STARTS and not agreed:
            best = start(best, _MORE_STARTS)
        else:
            return kept[:_MOST]
    return fits[:1]


def _start(states: int, updates: int | None, validator: Validator, job: tuple[int, Rng]) -> Validated:
    """While a fit finds its states the trial is as heavy as the log, and only then falls to its true weight."""
    (number, rng), small = job, states <= _FEW_STATES
    fitter, updates = Fitter(validator.corpus, states, 400 if small else 800), updates or (600 if small else 1500)
    boost, layout = fitter.parity if small else fitter.parity**0.5, fitter.layout
    tables = layout.anchored(rng) if number % 2 else layout.random(rng)
    fitter.improve(tables, -(-2 * updates // 3), rng, boost, settled=None)
    fitter.improve(tables, -(-updates // 3), rng, boost)
    return validator.validate(validator.settle(tables, layout), layout)


def _recounted(fits: list[Validated], corpus: Corpus, parts: Parts) -> list[Validated]:
    layouts = [Layout(corpus.alphabet, fit.states) for fit in fits]
    models = [
        (layout, layout.from_counts(fit.prior.added_to(fit.counts))) for layout, fit in zip(layouts, fits, strict=True)
    ]
    return [
        replace(fit, counts=layout.unpadded(counts))
        for fit, layout, (_, counts) in zip(fits, layouts, full_pass(parts, models), strict=True)
    ]
