"""What the rows outside the sample of a large input add. No model saw them, so they value the stored policy itself.

An estimate on the sample is moved by how far the other rows' doubly robust scores lie from the sample's (two-phase
sampling). The sample's luck then cancels, and whatever its estimator does beyond those scores is kept.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.data.design.allocation import refuse_columns
from rayca.data.design.association import ALPHA, MATERIAL
from rayca.data.design.review import files_of
from rayca.data.design.suspects import Suspect
from rayca.data.folder import GROUPS, Folder
from rayca.data.reader import Reading
from rayca.evaluation.all_rows import Totals, as_bounds, ends_of_bounds
from rayca.evaluation.doubly_robust import STUDY
from rayca.evaluation.estimate import Estimate
from rayca.methods.effects import censoring
from rayca.methods.effects.cases import in_blocks, without_covariates
from rayca.methods.effects.rule import BestAction
from rayca.methods.effects.valuation import Shifts, Valuation
from rayca.protocols.findings import Bounds, Value
from rayca.tabular.alphabet import Alphabet


@dataclass(frozen=True, eq=False)
class _Scorer:
    rule: BestAction
    outline: Alphabet
    floors: Array
    by_site: Array  # (sites, actions): makes the weights of each action at each site add up to the site's size
    known_chances: bool
    follow_up: float | None
    by_whole_sites: bool
    suspects: tuple[tuple[Suspect, Array], ...] = ()  # each with the mean residual of its groups

    def weights(self, episodes: Episodes, chances: Array) -> Array:
        action = self.outline.action_indices(episodes.actions)
        taken = np.maximum(chances, self.floors)[np.arange(len(action)), action]
        if self.known_chances and episodes.propensities is not None:
            taken = np.where(np.isnan(episodes.propensities), taken, episodes.propensities)
        return ~episodes.confounded / taken * self.by_site[episodes.domains, action]

    def scores(self, episodes: Episodes, values: Array, chances: Array, chosen: Array) -> list[Array]:
        """Return each case's net reward, and its scores for the policy and for each action."""
        rows, action = np.arange(len(episodes)), self.outline.action_indices(episodes.actions)
        net, scores = episodes.rewards + self.rule.terms.charges[action], values.copy()
        scores[rows, action] += self.weights(episodes, chances) * (net - values[rows, action])
        return [net, scores[rows, chosen], *scores.T]

    def __call__(self, reading: Reading) -> tuple[Episodes, list[Array | float]]:
        episodes, count = censoring.completed(reading.episodes, self.follow_up), len(self.outline.actions)
        seen = episodes.observations[::2]
        decided = in_blocks(lambda rows: np.column_stack(self.rule.decided(seen[rows])), len(episodes))
        values, chances, chosen = decided[:, :count], decided[:, count:-1], decided[:, -1].astype(int)
        further = ends_of_bounds(without_covariates(episodes), self.outline if episodes.confounded[0] else None, 1)
        columns: list[Array | float] = [*self.scores(episodes, values, chances, chosen), *further]
        columns += self._omitted(reading, chances) if self.suspects else ()
        return replace(episodes, clusters=episodes.domains) if self.by_whole_sites else episodes, columns

    def _omitted(self, reading: Reading, chances: Array) -> Iterator[Array]:
        """Yield, for each suspect and action, terms whose mean is how far leaving it out moves the action's value."""
        file, action = next(files_of(reading, "trial")), self.outline.action_indices(reading.episodes.actions)
        weights = self.weights(reading.episodes, chances)
        apart = [weights * (action == at) - 1 for at in range(chances.shape[1])]
        for suspect, residuals in self.suspects:
            own = residuals[suspect.groups(file)]
            yield from (each * own for each in apart)


def extended(
    valued: Valuation, folder: Folder, bounds: dict[str, Bounds]
) -> tuple[Valuation, Value, dict[str, Bounds]]:
    """Return the valuation, the status quo and the log's bounds, each of all the rows."""
    cases, own = valued.cases, slice(folder.sampled)
    sample, chances, units = cases.episodes.select(own), valued.fitted.assignment.by_features[own], cases.clusters[own]
    scorer, weights = _scorer(valued, sample, chances), cases.weights[own]
    of_sample = scorer.scores(sample, valued.fitted.held_out[own], chances, valued.choice.held_out[own])
    mean = partial(Estimate.mean_of, source=STUDY, units=units, count=cases.clusters.max() + 1, weights=weights)
    unit_of_group = np.full(GROUPS, -1)
    if (groups := sample.domains if scorer.by_whole_sites else sample.clusters) is not None:
        unit_of_group[groups[groups >= 0]] = units[groups >= 0]
    left = valued.estimate.residuals[own]
    scorer = replace(scorer, suspects=tuple((it, it.means(groups, left)) for it, groups in folder.suspects))
    totals = Totals.of(folder, scorer, "Valuing the policy", unsampled=True)
    if not totals.weights.any():
        return valued, mean(of_sample[0]).value(cases.settings.level), bounds
    others, share = totals.means(unit_of_group, cases.clusters.max() + 1), folder.sampled / folder.episodes
    today, policy, *fixed = (
        (theirs - mean(ours)) * (1 - share) for ours, theirs in zip(of_sample, others, strict=False)
    )
    further = others[len(of_sample) :]
    if sample.confounded[0]:
        pairs = zip(as_bounds(cases.outline, further).items(), cases.terms.charges, strict=True)
        bounds = {name: _between(bounds[name], each, charge, share) for (name, each), charge in pairs}
    if not valued.population.mismatches:
        valued = replace(
            valued, shifts=Shifts(today, policy, dict(enumerate(fixed)), 1.0 if sample.confounded[0] else share)
        )
    if folder.suspects:
        _refuse_omitted(folder, further, valued.fixed)
    return valued, (mean(of_sample[0]) + today).value(cases.settings.level), bounds


def _refuse_omitted(folder: Folder, biases: list[Estimate], fixed: list[Estimate]) -> None:
    names, errors = [each.name for each, _ in folder.suspects for _ in fixed], cycle(each.error for each in fixed)
    found = [
        name
        for name, bias, error in zip(names, biases, errors, strict=False)
        if abs(bias.mean) > MATERIAL * error and bias.clearly_not_zero(ALPHA / len(biases))
    ]
    if found:
        refuse_columns(folder.reader.framer.name, list(dict.fromkeys(found)), "trial")


def _scorer(valued: Valuation, sample: Episodes, chances: Array) -> _Scorer:
    cases, floors, domain = valued.cases, valued.fitted.assignment.floors, sample.schema.domain
    ones = np.ones((len(domain.labels or ()) if domain else 1, len(cases.names)))
    whole_sites = cases.sites_were_assigned
    scorer = _Scorer(valued.rule, cases.outline, floors, ones, sample.chances_vary, sample.follow_up, whole_sites)
    totals = np.zeros_like(ones)
    np.add.at(totals, (sample.domains, cases.action[: len(sample)]), scorer.weights(sample, chances))
    sizes = np.bincount(sample.domains, minlength=len(ones))[:, None]
    return scorer if whole_sites else replace(scorer, by_site=np.divide(sizes, totals, out=ones, where=totals > 0))


def _between(sampled: Bounds, others: Bounds, charge: float, share: float) -> Bounds:
    return Bounds(
        low=share * sampled.low + (1 - share) * (others.low + charge),
        high=share * sampled.high + (1 - share) * (others.high + charge),
    )
