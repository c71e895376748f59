"""Several fits that the data cannot tell apart, at a form, a state count and a prior chosen by cross-validation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rayca.core.types import Episodes, Rng
from rayca.core.workers import parallel_map
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.em import Fitter
from rayca.methods.latent.model.forms import KINDS, Form
from rayca.methods.latent.model.layout import Layout
from rayca.methods.latent.model.passes import Parts, Slices, full_pass
from rayca.methods.latent.model.posterior import Member
from rayca.methods.latent.model.validation import Validated, Validator

_STATE_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_MAX_CELLS = 2**16  # of the transition table; a larger one is fitted only on request
_FIRST_STARTS, _MORE_STARTS, _MOST_STARTS = 2, 4, 22  # at one state count
_FEW_STATES, _TELLING_STATES, _MOST_COPIES = 16, 8, 128
_FEWEST, _MOST, _ROUGH_STEPS = 4, 8, 20_000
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
    kept = _searched(Validator(corpus, rng), states, updates, rng)
    parts = all_parts or Slices(corpus)
    for _ in range(passes):
        kept = _recounted(kept, corpus, parts)
    coded = {form: corpus.in_form(form) for form in {fit.form for fit in kept}}
    return [Member(coded[fit.form], fit.counts, fit.prior, horizon) for fit in kept]


def fit_roughly(corpus: Corpus, horizon: int, states: int | None, updates: int | None, rng: Rng) -> Member:
    """Compare single starts on a small sample, and settle only the best on the usual one."""
    [best] = _searched(Validator(corpus, rng, _ROUGH_STEPS), states, updates, rng, thoroughly=False)
    validator, layout = Validator(corpus, rng).in_form(best.form), Layout(best.form, best.states)
    best = validator.validate(validator.settle(layout.believed(best.prior, best.counts), layout), layout)
    return Member(validator.corpus, best.counts, best.prior, horizon)


def refitted(member: Member, episodes: Episodes, updates: int | None, rng: Rng) -> Member:
    """Fit some episodes alone, with the member's number of states and its prior.

    A fit that goes on from the member keeps some of the luck of the other episodes. So it serves only where fresh
    starts are clearly worse, and then what it kept is structure.
    """
    form, states = member.corpus.form, len(member.counts.initial)
    corpus = Corpus.of(episodes, form.alphabet).in_form(form)
    validator, fitter = Validator(corpus, rng), Fitter(corpus, states, _FORGETTING_STEPS)
    tables = fitter.improve(fitter.layout.believed(member.prior, member.counts), _FORGETTING_UPDATES, rng, 1.0)
    warm = validator.validate(validator.settle(tables, fitter.layout), fitter.layout)
    fresh = max((_start(states, updates, validator, at, rng) for at in range(_FIRST_STARTS)), key=validator.score)
    return Member(corpus, (fresh if validator.is_plausible(fresh, warm) else warm).counts, member.prior, member.horizon)


def _searched(
    validator: Validator, states: int | None, updates: int | None, rng: Rng, thoroughly: bool = True
) -> list[Validated]:
    """Spare states let a fit explain the trial away as a rare kind of episode, and take the log at face value.

    So state counts are tried from below, until two in a row bring no gain. A count with no states to spare is the
    hardest to fit, so the one under the best gets more starts. The best gets the most, as better fits choose a better
    policy. They stop once enough fits agree, and sooner where the count is large and a start is dear.
    """
    alphabet, fits = validator.corpus.alphabet, list[Validated]()
    most = (_MAX_CELLS / len(alphabet.actions)) ** 0.5
    sizes = [states] if states else [size for size in _STATE_COUNTS if size <= most]
    forms = [Form(alphabet)] if states else [Form(alphabet, kind) for kind in KINDS]

    def start(some: list[Form], size: int, count: int) -> None:
        jobs = [(form, *each) for form in some for each in enumerate(rng.spawn(count), 1)]
        fits.extend(parallel_map(partial(_start_in, size, updates), validator, jobs, compiled=True))
        fits.sort(key=validator.score, reverse=True)

    def tried(form: Form, size: int) -> list[Validated]:
        return [fit for fit in fits if (fit.form.kind, fit.states) == (form.kind, size)]

    def is_behind(form: Form, size: int) -> bool:
        """Whether a form with fewer probabilities does better with as many states."""
        simpler = [fit for fit in fits if fit.states == size and fit.form.extra_chances <= form.extra_chances]
        return form.copies > 1 and size >= _TELLING_STATES and simpler[0].form.kind != form.kind

    for at, size in enumerate(sizes):
        forms = [form for form in forms if form.copies == 1 or form.copies * size <= min(most, _MOST_COPIES)]
        start(forms, size, _FIRST_STARTS if thoroughly else 1)
        if at - sizes.index(fits[0].states) == 2:
            break
        forms = [form for form in forms if not (at and is_behind(form, size) and is_behind(form, sizes[at - 1]))]
    while thoroughly:
        kept = [fit for rank, fit in enumerate(fits) if rank < _FEWEST or validator.is_plausible(fit, fits[0])]
        form, size = fits[0].form, fits[0].states
        fewer, starts = sizes[max(sizes.index(size) - 1, 0)], len(tried(form, size))
        alike = sum(validator.is_plausible(fit, fits[0], slack=0) for fit in tried(form, size))
        agreed = alike >= _FEWEST or (size > _FEW_STATES and len(kept) >= _MOST and starts > _FIRST_STARTS)
        if fewer < size and len(tried(form, fewer)) == _FIRST_STARTS:
            start([form], fewer, _MORE_STARTS)
        elif starts < _MOST_STARTS and not agreed:
            start([form], size, _MORE_STARTS)
        else:
            return kept[:_MOST]
    return fits[:1]


def _start_in(states: int, updates: int | None, validator: Validator, job: tuple[Form, int, Rng]) -> Validated:
    return _start(states, updates, validator.in_form(job[0]), *job[1:])


def _start(states: int, updates: int | None, validator: Validator, number: int, rng: Rng) -> Validated:
    """While a fit finds its states the trial is as heavy as the log, and only then falls to its true weight."""
    small = states <= _FEW_STATES
    fitter, updates = Fitter(validator.corpus, states, 400 if small else 800), updates or (600 if small else 1500)
    boost, layout = fitter.parity if small else fitter.parity**0.5, fitter.layout
    tables = layout.anchored(rng) if number % 2 else layout.random(rng)
    fitter.improve(tables, -(-2 * updates // 3), rng, boost, settled=None)
    fitter.improve(tables, -(-updates // 3), rng, boost)
    return validator.validate(validator.settle(tables, layout), layout)


def _recounted(fits: list[Validated], corpus: Corpus, parts: Parts) -> list[Validated]:
    layouts = [Layout(fit.form, fit.states) for fit in fits]
    models = [(layout, layout.believed(fit.prior, fit.counts)) for layout, fit in zip(layouts, fits, strict=True)]
    return [
        replace(fit, counts=layout.unpadded(counts))
        for fit, layout, (_, counts) in zip(fits, layouts, full_pass(parts, models), strict=True)
    ]
