"""A policy that a person can read: the best tree of a given depth (after Zhou, Athey and Wager, 2023)."""

from __future__ import annotations

import json
import keyword
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Column
from rayca.methods.effects.budget import within
from rayca.methods.effects.rule import DecisionList
from rayca.methods.effects.valuation import Choice, Valuation
from rayca.protocols.findings import Explained, Findings, Studied, TableRow

_SEARCHED = 5000  # of today's cases, and of the trial's
_MOST_QUESTIONS, _MOST_CUTS = 400, 32
_NEGLIGIBLE = 0.002  # standard deviations of the outcome: a question that gains less is not asked
_HALVINGS = 8

Clauses = list[tuple[list[int], int]]


def best_tree(free: Valuation) -> Choice:
    cases, fitted, search = free.cases, free.fitted, _Search(free)
    final = search.best(fitted.values[search.rows], np.ones(len(cases), dtype=bool))
    chosen = final(cases.recorded, free.allowed)
    features, usual, again = cases.features[search.rows], fitted.usual.select(search.rows), chosen.copy()
    for fold, outcomes in enumerate(fitted.without):
        values = outcomes.means(features, usual if outcomes.gap else outcomes.usual(features)) + cases.terms.charges
        rows = fitted.folds == fold
        again[rows] = search.best(values, ~rows)(cases.recorded[rows], free.allowed[rows])
    return Choice(chosen, again, {"tree": final})


@dataclass(frozen=True, eq=False)
class _Search:
    free: Valuation

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        return self.free.cases.some(self.free.today, _SEARCHED), self.free.cases.some(self.free.trial, _SEARCHED)

    @cached_property
    def rows(self) -> Array:
        return np.union1d(*self._samples)

    @cached_property
    def _shares(self) -> Array:
        shares = self.free.shares[self.rows] * np.isin(self.rows, self._samples[0])
        return shares / shares.sum()

    @cached_property
    def _questions(self) -> DecisionList:
        columns, found = self.free.cases.episodes.schema.observations, []
        most = int(np.clip(_MOST_QUESTIONS // max(len(columns), 1), 2, _MOST_CUTS))
        for at, values in enumerate(self.free.cases.recorded[self.rows].T):
            found += [(at, *ends) for ends in _questions_of(columns[at], values, most)]
        asked, above, up_to = np.reshape(found, (-1, 3)).T
        return DecisionList(asked.astype(int), above, up_to, np.zeros((0, 0)), np.zeros(0))

    @cached_property
    def _answers(self) -> Array:
        return self._questions.answers(self.free.cases.recorded[self.rows]).astype(np.float32)

    @cached_property
    def _fallback(self) -> int:
        """What a case gets where the tree's action is not allowed."""
        cases = self.free.cases
        open_ = [at for at, condition in enumerate(cases.terms.conditions) if condition is None]
        return cases.reference if cases.reference in open_ else open_[0]

    def best(self, values: Array, used: Array) -> DecisionList:
        """Search the model's values, which are steady, and the doubly robust scores, which need no right model.

        The scores' tree is taken only if it leads by more than the best of so many trees would by luck.
        """
        free, cases, rows = self.free, self.free.cases, self.rows
        scores = self._shares[:, None] * values
        by_model, tried = self._affordable(scores), used[rows] & np.isin(rows, self._samples[1])
        if not (tried.any() and self._answers.size):
            return by_model
        taken = np.arange(len(rows)), cases.action[rows]
        weights = tried * free.estimate.importance[rows]
        weights = weights / np.bincount(taken[1], weights).clip(min=1e-300)[taken[1]]
        scores[taken] += weights * (cases.net.rewards[rows] - values[taken])
        by_scores = self._affordable(scores)
        one, other = (scores[taken[0], it(cases.recorded[rows], free.allowed[rows])] for it in (by_scores, by_model))
        lead = np.bincount(cases.clusters[rows], cases.settings.sign * (one - other))
        by_luck = np.sqrt(2 * len(by_scores.columns) * np.log(self._answers.shape[1] + 1) * (lead @ lead))
        return by_scores if by_scores.columns.size and lead.sum() > by_luck else by_model

    def _affordable(self, scores: Array) -> DecisionList:
        """Under a budget, put the lowest price on treating at which the tree keeps to it."""
        cases, shown = self.free.cases, self.free.shown[self.rows]
        scores = cases.settings.sign * scores
        scores = np.where(shown, scores, scores.min(axis=1, keepdims=True) - self._shares[:, None] * cases.spread)
        treats = self._shares[:, None] * (np.arange(scores.shape[1]) != cases.reference)

        def fits(tree: DecisionList) -> bool:
            chosen = tree(cases.recorded, self.free.allowed)
            return self.free.mean(chosen != cases.reference) <= (cases.settings.budget or 1) + 1e-9

        if fits(tree := self._grown(scores)):
            return tree
        tree, low, high = self._as_list([([], self._fallback)]), 0.0, 4 * cases.spread
        for _ in range(_HALVINGS):
            tried = self._grown(scores - (price := (low + high) / 2) * treats)
            tree, low, high = (tried, low, price) if fits(tried) else (tree, price, high)
        return tree

    def _grown(self, scores: Array) -> DecisionList:
        cases = self.free.cases
        scores = np.where(self.free.allowed[self.rows], scores, scores[:, [self._fallback]])
        centred = (scores - scores.mean(axis=1, keepdims=True)).astype(np.float32)
        clauses = grown(self._answers, centred, cases.settings.tree or 1, _NEGLIGIBLE * cases.spread)[1]
        with_fallbacks = [
            (asked, each)
            for asked, action in clauses
            for each in ([action] if cases.terms.conditions[action] is None else [action, self._fallback])
        ]
        return self._as_list(with_fallbacks)

    def _as_list(self, clauses: Clauses) -> DecisionList:
        used, questions = sorted({at for asked, _ in clauses for at in asked}), self._questions
        asking = np.array([np.isin(used, asked) for asked, _ in clauses]).reshape(len(clauses), -1)
        parts = (each[used] for each in (questions.columns, questions.above, questions.up_to))
        return DecisionList(*parts, asking, np.array([action for _, action in clauses]))  # type: ignore[call-arg]


def grown(answers: Array, scores: Array, depth: int, negligible: float) -> tuple[float, Clauses]:
    """Return a tree's total score and its clauses. Each question is the best for two levels, so depth 2 is exact."""
    totals = scores.sum(axis=0)
    best: tuple[float, Clauses] = float(totals.max()), [([], int(totals.argmax()))]
    if not (depth and answers.size):
        return best
    if_yes = answers.T @ scores
    firsts = [(if_yes.max(axis=1) + (totals - if_yes).max(axis=1)).argmax()]
    if depth > 1:
        cells = np.full((4, len(if_yes), len(if_yes)), -np.inf, dtype=np.float32)
        for own, yes, total in zip(scores.T, if_yes.T, totals, strict=True):
            both = (answers * own[:, None]).T @ answers
            cells = np.maximum(cells, [both, yes[:, None] - both, yes - both, total - yes[:, None] - yes + both])
        firsts.append(((cells[0] + cells[1]).max(axis=1) + (cells[2] + cells[3]).max(axis=1)).argmax())
    for first in dict.fromkeys(map(int, firsts)):
        sides = answers[:, first] > 0, answers[:, first] == 0
        (one, yes), (other, no) = (grown(answers[rows], scores[rows], depth - 1, negligible) for rows in sides)
        if one + other > best[0] + negligible:
            best = one + other, [*(([first, *asked], action) for asked, action in yes), *no]
    return best


def _questions_of(column: Column, values: Array, most: int) -> list[tuple[float, float]]:
    """A number is cut at round values near its quantiles. If it has gaps, they may go with either side."""
    known = values[~np.isnan(values)]
    if column.labels or not len(known):
        return [(code - 0.5, code + 0.5) for code in np.argsort(-np.bincount(known.astype(int)))[:most]]
    digits = 2 - int(np.floor(np.log10(known.std() or 1) + 0.5))
    cuts = np.unique(np.quantile(known, np.arange(1, most + 1) / (most + 1), method="lower").round(digits))
    return [(cut, np.inf) for cut in cuts] + [(-np.inf, cut) for cut in cuts] * (len(known) < len(values))


def findings(free: Valuation, valued: Valuation) -> Findings:
    cases, tree = valued.cases, valued.rule.tree
    assert tree
    columns, rows = cases.episodes.schema.observations, []
    texts = [_as_formula(columns[at], *ends) for at, *ends in zip(tree.columns, tree.above, tree.up_to, strict=True)]
    for asked, action in zip(tree.clauses, tree.actions, strict=True):
        allowed = [f"({text})" for text in [cases.terms.conditions[action]] if text]
        rows.append((" and ".join([*(texts[at] for at in np.flatnonzero(asked)), *allowed]), cases.names[action]))
    rule = "; ".join(f"{action}: {when}" if when else action for when, action in rows)
    table = [TableRow(when=when or ("otherwise" if rows[1:] else "always"), action=action) for when, action in rows]
    free = replace(free, restricted=within(free, cases.settings.budget)) if cases.settings.budget else free
    loss = (free.of_policy((valued.choice.held_out, -1.0)) * cases.settings.sign).value(cases.settings.level)
    return Findings.of(
        Studied(rule=rule, rule_gives_up=loss if valued.trial.any() else None), Explained(policy_table=table)
    )


def _as_formula(column: Column, above: float, up_to: float) -> str:
    name = column.name if column.name.isidentifier() and not keyword.iskeyword(column.name) else f"`{column.name}`"
    if column.labels:
        return f"{name} == {json.dumps(str(column.labels[int(up_to)]), ensure_ascii=False)}"
    return f"{name} > {above:.12g}" if np.isinf(up_to) else f"{name} <= {up_to:.12g}"
