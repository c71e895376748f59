"""Who benefits, in terms that a person can follow. All of it describes the model, and none of it steers the policy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Episodes, stream
from rayca.methods.effects.valuation import Valuation
from rayca.protocols.findings import Benefit, Effect, Subgroup, TableRow
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.contexts import Tree, as_pomdp, described
from rayca.tabular.first_decisions import FirstDecisions, halves
from rayca.tabular.pomdp import Pomdp

_DESCRIBED = 10_000  # rows of each file
_MOST_GROUPS, _SMALLEST_GROUP = 6, 0.05
_MOST_TABLE_ROWS = 20
_NEGLIGIBLE = 0.02  # standard deviations of the outcome
_TRIAL_ROWS_PER_POINT = 40


@dataclass(frozen=True, eq=False)
class Description:
    valued: Valuation
    all_episodes: Episodes | None  # with any that were held out, whose values the model must know of

    @cached_property
    def _rows(self) -> Array:
        return self.valued.cases.some(self.valued.today & self.valued.cases.representative, _DESCRIBED)

    @cached_property
    def _data(self) -> FirstDecisions:
        cases = self.valued.cases
        known = cases.net.select(cases.some(np.ones(len(cases), dtype=bool), 5 * _DESCRIBED))
        alphabet = Alphabet.of(self.all_episodes if self.all_episodes and not cases.settings.cost else known)
        return FirstDecisions.of(cases.net.select(self._rows), replace(alphabet, actions=cases.outline.actions))

    def _contrasts(self, values: Array) -> Array:
        """How the actions that are worth comparing differ. With two, each row's length is the effect's size."""
        compared = values[:, self._ranked[: max(2, len(np.unique(self.valued.chosen[self._rows])))]]
        return (compared - compared.mean(axis=1, keepdims=True)) * np.sqrt(2)

    @cached_property
    def _ranked(self) -> Array:
        """The actions, those that the policy takes most first, and then the best."""
        valued = self.valued
        worth = valued.cases.settings.sign * valued.fitted.values[self._rows].mean(axis=0)
        uses = np.bincount(valued.chosen[self._rows], minlength=len(worth))
        return np.lexsort((-worth, ~valued.usable, -uses))

    @cached_property
    def _pair(self) -> tuple[int, int]:
        """The policy's commonest action but the reference, and what it is compared with."""
        ranked, reference = self._ranked.tolist(), self.valued.cases.reference
        ranked = ranked if reference is None else [reference, *(at for at in ranked if at != reference)]
        return self.valued.cases.pair(ranked[0], ranked[:2][-1])

    @cached_property
    def _tree(self) -> Tree:
        contrasts = self._contrasts(self.valued.fitted.values[self._rows])
        least = max((_NEGLIGIBLE * self.valued.cases.spread) ** 2, 0.05 * contrasts.var(axis=0).sum())
        return _grown(self._data, contrasts, _MOST_GROUPS, least, _SMALLEST_GROUP)

    def subgroups(self) -> list[Subgroup]:
        valued, cases = self.valued, self.valued.cases
        group_of, groups = self._tree.leaves_of(cases.recorded), []
        for at, context in enumerate(self._tree.contexts):
            members = group_of == at
            share, chosen = valued.mean(members), np.bincount(valued.chosen, members * valued.shares)
            one, other = (
                self._pair if chosen.argmax() in self._pair else cases.pair(int(chosen.argmax()), self._pair[1])
            )
            effect = valued.stated([(one, members / share), (other, -1 * members / share)])
            groups.append(
                Subgroup(
                    when=described(self._data.alphabet, context) or "everyone",
                    share=share,
                    cases=(members & valued.today).sum(),
                    trial_cases=(members & valued.trial).sum(),
                    action=cases.names[chosen.argmax()],
                    action_share=chosen.max() / chosen.sum(),
                    effect=Effect(action=cases.names[one], versus=cases.names[other], **dict(effect)),
                )
            )
        return sorted(groups, key=lambda group: -cases.settings.sign * group.effect.estimate)

    def policy_table(self) -> list[TableRow]:
        """Return the policy as rows, if a few rows give all of it."""
        chosen, names = self.valued.chosen[self._rows], self.valued.cases.names
        tree = _grown(self._data, 1.0 * (chosen[:, None] == np.unique(chosen)), _MOST_TABLE_ROWS, 1e-9, 0.0)
        pairs = np.unique(tree.leaves_of(self.valued.cases.recorded[self._rows]) * len(names) + chosen)
        if len(pairs) > len(tree.contexts):
            return []
        return [
            TableRow(when=described(tree.alphabet, context) or "always", action=names[pair % len(names)])
            for context, pair in zip(tree.contexts, pairs, strict=True)
        ]

    def modifiers(self) -> dict[str, float]:
        """Return how far the effect typically moves with each column that matters, by shuffling that column."""
        cases, outcomes = self.valued.cases, self.valued.fitted.outcomes
        features = cases.features[cases.some(self.valued.today, 1000)]
        shuffled = stream(cases.seed, "modifiers").permutation(features)

        def contrasts(features: Array) -> Array:
            return self._contrasts(outcomes.means(features, outcomes.usual(features)))

        before, moves = contrasts(features), {}
        for at, column in enumerate(cases.episodes.schema.observations):
            after = contrasts(np.where(cases.covariates.columns == at, shuffled, features))
            moves[column.name] = float(np.sqrt(((after - before) ** 2).sum(axis=1).mean() / 2))
        least = max(_NEGLIGIBLE * cases.spread, 0.15 * max(moves.values(), default=0))
        return {name: move for name, move in sorted(moves.items(), key=lambda pair: -pair[1]) if move > least}

    def by_benefit(self) -> list[Benefit]:
        """Sort the cases by the effect that a fit without them predicts, and measure it in each part."""
        valued, (one, other) = self.valued, self._pair
        predicted = valued.fitted.held_out[:, one] - valued.fitted.held_out[:, other]
        parts = int(np.clip(valued.trial.sum() // _TRIAL_ROWS_PER_POINT, 1, 5))
        if len(self._tree.contexts) == 1 or parts == 1:
            return []
        part_of = np.searchsorted(np.quantile(predicted[valued.today], np.arange(1, parts) / parts), predicted)
        names, points = valued.cases.names, []
        for part in np.unique(part_of[valued.today]):
            weight = (part_of == part) / valued.mean(part_of == part)
            seen = valued.estimate([(one, weight), (other, -weight)]).value(valued.cases.settings.level)
            effect = Effect(action=names[one], versus=names[other], **dict(seen))
            points.append(Benefit(predicted=valued.mean(weight * predicted), observed=effect))
        return points

    def model(self) -> Pomdp:
        """Return a simulator of the subgroups, in which each action has its mean value."""
        data, values, count = self._data, self.valued.fitted.values[self._rows], len(self._tree.contexts)
        group_of, levels = self._tree.leaves_of(self.valued.cases.recorded[self._rows]), data.alphabet.reward.values
        seen, choices = np.zeros((count, len(levels))), np.ones((count, values.shape[1]))
        np.add.at(seen, (group_of, data.reward), 1)
        np.add.at(choices, (group_of, data.action), 1)
        means = np.array([values[group_of == at].mean(axis=0) for at in range(count)])
        return as_pomdp(data, self._tree.contexts, group_of, _tilted(seen + 1 / len(levels), levels, means), choices)


def _grown(data: FirstDecisions, target: Array, most: int, least_gain: float, smallest: float) -> Tree:
    """Split the leaf that most lowers the target's variance, while some split lowers it by `least_gain`."""
    tree, leaf, columns = Tree(data.alphabet), np.zeros(len(target), dtype=int), data.alphabet.schema.observations

    def best_split(at: int) -> tuple[float, int, Array]:
        rows, best = np.flatnonzero(leaf == at), (0.0, 0, np.zeros(0))
        centred = target[rows] - target[rows].mean(axis=0)
        for column, levels in enumerate(data.alphabet.observations):
            sides, seen = halves(len(levels), ordered=columns[column].labels is None), data.seen[rows, column] + 1
            sizes, *sums = (sides @ np.bincount(seen, each, len(levels) + 1)[1:] for each in (None, *centred.T))
            fair = (np.minimum(sizes, len(rows) - sizes) > smallest * len(target)) & (sizes < (seen > 0).sum())
            gains = (
                fair
                * np.square(sums).sum(axis=0)
                * len(rows)
                / np.maximum(sizes * (len(rows) - sizes), 1)
                / len(target)
            )
            if len(gains) and gains.max() > best[0]:
                best = gains.max(), column, sides[gains.argmax()]
        return best

    splits = [best_split(0)]
    while len(splits) < most and splits[at := int(np.argmax([gain for gain, *_ in splits]))][0] > least_gain:
        _, column, side = splits[at]
        tree.split(at, column, side, leaf, data.seen[:, column])
        splits[at : at + 1], splits[len(splits) :] = [best_split(at)], [best_split(len(splits))]
    return tree


def _tilted(counts: Array, levels: Array, means: Array) -> Array:
    """Return for each group and action the chances of the levels that have the mean, and are nearest the counts."""
    span = np.ptp(levels) or 1.0
    unit, wanted = (levels - levels[0]) / span, (means - levels[0]) / span
    slope = np.zeros(means.shape)
    for step in 200 * 0.5 ** np.arange(40):
        chances = counts[:, None] * np.exp(slope[..., None] * unit)
        chances /= chances.sum(axis=2, keepdims=True)
        slope += step * np.sign(wanted - chances @ unit)
    return chances
