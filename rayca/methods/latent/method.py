"""The latent methods. The baselines differ only in their data: one drops the log, the other takes it for a trial."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rayca.core.reporting import Report
from rayca.core.types import Episodes, stream
from rayca.errors import InputError
from rayca.evaluation import compatibility, two_regimes
from rayca.evaluation.policy_table import by_history
from rayca.methods.latent import solving
from rayca.methods.latent.caveats import assumptions, is_one_decision, warnings_for
from rayca.methods.latent.planner import planned
from rayca.methods.latent.settings import LatentSettings
from rayca.methods.latent.solving import Fitting, Solved
from rayca.policies.policy import Policy
from rayca.protocols.findings import Check, Checked, Estimates, Explained, Findings, Provenance
from rayca.protocols.method import Context, Method, Solution
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp

MAX_TRANSITION_CELLS = 2**25


class Latent(Method):
    settings, refused_learners, takes_series, takes_sites = LatentSettings, ("none",), False, False

    def __init__(self, meaning: str, view: Callable[[Episodes], Episodes], baselines: tuple[str, ...]) -> None:
        self.meaning, self.view, self.baselines = meaning, view, baselines

    def suits(self, episodes: Episodes, given: Collection[str]) -> bool:
        return True

    def default_learner(self, settings: LatentSettings) -> str:
        return "dreamer" if settings.preset == "paper" else "planner"

    def version_with(self, settings: LatentSettings) -> int:
        return 1 if settings.preset else 9

    def seconds(self, settings: LatentSettings, horizon: int) -> float:
        return 0.04 if horizon == 1 else {"single": 1.0, "paper": 36.0, None: 6.0}[settings.preset]

    def check(self, episodes: Episodes, settings: LatentSettings) -> list[str]:
        if self is NO_OBS and episodes.confounded.all():
            raise InputError("no-obs has no episodes to learn from.\nGive it a trial, or choose another method.")
        alphabet = Alphabet.of(episodes, settings.bins)
        states = settings.states or (solving.PLAIN_STATES if settings.preset else 1)
        if (cells := len(alphabet.actions) * states**2) > MAX_TRANSITION_CELLS:
            raise InputError(
                f"{len(alphabet.actions)} actions and {states} states need {cells:,} transition probabilities, "
                f"and the limit is {MAX_TRANSITION_CELLS:,}.\nLower the key states."
            )
        return warnings_for(episodes, alphabet, settings)

    def look_over(self, episodes: Episodes, settings: LatentSettings) -> dict[str, Any]:
        return two_regimes.looked_over(episodes, Alphabet.of(episodes, settings.bins))

    def fit(self, episodes: Episodes, settings: LatentSettings, context: Context) -> Solution:
        fitting = self._fitting(episodes, settings, context)
        seen, alphabet = fitting.episodes, fitting.alphabet
        plain = bool(settings.preset) or self is NAIVE
        mismatches = (
            ()
            if plain
            else context.cached(
                (episodes.fingerprint(), _levels(alphabet), "mismatches"),
                partial(compatibility.mismatches, episodes, alphabet),
            )
        )
        reasons = tuple(mismatches) if self is AUGMENTED else ()
        alone = partial(NO_OBS._fitting, episodes, settings, context)
        solved, notes = _solved(alone() if reasons else fitting, episodes, context), list[str]()
        if misled := solved.misled:
            solved, notes = _solved(alone(), episodes, context), [misled]
        found = solved.findings
        table = found.policy_table
        findings = Findings.of(
            found,
            two_regimes.about_the_log(found.verdict, episodes, alphabet, fitting.horizon, reasons),
            None if settings.preset else two_regimes.within_bounds(found.estimates, seen, solved.policy, alphabet),
            Estimates(meaning=NO_OBS.meaning if notes or reasons else self.meaning),
            Checked(checks=self._on_the_log(episodes, settings, mismatches), warnings=notes),
            Explained(
                policy_table=by_history(solved.model, alphabet, solved.policy, context.seed) if table is None else table
            ),
            Provenance(assumptions=assumptions(fitting.horizon)),
        )
        row = {"samples": len(seen.actions), "episodes": len(seen)}
        row |= {"mismatch": int(bool(reasons))} if self is AUGMENTED and not settings.preset else {}
        return Solution(solved.model, solved.policy, findings, row, ensemble=solved.ensemble)

    def _on_the_log(self, episodes: Episodes, settings: LatentSettings, mismatches: Sequence[str]) -> list[Check]:
        if settings.preset or episodes.confounded.all() or not episodes.confounded.any():
            return []
        # Even where the log is not fitted, it gives the status quo.
        return [two_regimes.TAKEN_FOR_A_TRIAL if self is NAIVE else compatibility.as_check(mismatches)]

    def alternatives(self, solution: Solution, settings: LatentSettings, context: Context) -> list[Policy]:
        assert context.learner
        models = [each for each in solution.ensemble[::3] if isinstance(each, Pomdp)]
        return [planned(each, context.learner, stream(context.seed, "other", at)) for at, each in enumerate(models)]

    def reports_early(self, settings: LatentSettings) -> bool:
        return settings.preset == "single"

    def watch(
        self, training: Episodes, held_out: Episodes, settings: LatentSettings, context: Context, report: Report
    ) -> None:
        def score(model: Pomdp) -> None:
            report(model.log_likelihood(held_out).mean())

        fitting = self._fitting(training, settings, context)
        if self.reports_early(settings):
            solving.one_fit(fitting, score)
        else:
            score(_solved(fitting, training, context).model)

    def _fitting(self, episodes: Episodes, settings: LatentSettings, context: Context) -> Fitting:
        """All three take the alphabet and the horizon of all the data, and so stay comparable."""
        seen, folder = self.view(episodes), context.folder
        alphabet = Alphabet.of(context.all_episodes or episodes, settings.bins)
        fitting = Fitting(seen, alphabet, settings.horizon or int(episodes.lengths.max()), settings, context.seed)
        if folder is None or len(seen) < len(episodes):
            return fitting
        from rayca.methods.latent.shards import Shards  # loads numba

        trial = episodes.select(slice(folder.sampled, None))
        return replace(fitting, all_parts=Shards(folder, trial, alphabet, bool(seen.confounded[0])))


def _levels(alphabet: Alphabet) -> tuple[bytes, ...]:
    return *(each.values.tobytes() for each in alphabet.channels), alphabet.actions.tobytes()


def _solved(fitting: Fitting, episodes: Episodes, context: Context) -> Solved:
    """Methods that see the same data share one fit: all three with no log, and the trial alone beside any log."""
    settings, alphabet, learner = fitting.settings, fitting.alphabet, context.learner
    assert learner
    way = (
        solving.plain if settings.preset else solving.exact if is_one_decision(episodes, settings) else solving.ensemble
    )
    asked = settings.model_copy(update={"method": None}), learner.settings, fitting.seed, fitting.horizon
    key = way, fitting.episodes.fingerprint(), _levels(alphabet), asked
    way = solving.rough if context.rough and way is solving.ensemble else way
    return context.cached(key, lambda: way(fitting, learner))


AUGMENTED = Latent("log and trial, allowing for confounding", lambda data: data, ("no-obs", "naive"))
NO_OBS = Latent(two_regimes.ALONE, lambda data: data.select(~data.confounded), ("no-obs", "augmented", "naive"))
NAIVE = Latent(
    "log and trial pooled, as if nothing were hidden",
    lambda data: data.marked(confounded=False),
    ("naive", "augmented", "no-obs"),
)
