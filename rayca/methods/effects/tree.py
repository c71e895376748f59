"""A policy that a person can read: the best tree of a given depth (after Zhou, Athey and Wager, 2023)."""

from __future__ import annotations

import json
import keyword
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rayca.core.types import Array, Column
from rayca.evaluation.estimate import Estimate
from rayca.methods.effects.budget import within
from rayca.methods.effects.rule import DecisionList
from rayca.methods.effects.valuation import Choice, Valuation
from rayca.protocols.findings import Explained, Findings, Studied, TableRow

_SEARCHED = 5000  # of today's cases, and of the trial's
_MOST_QUESTIONS, _MOST_CUTS = 400, 32
_NEGLIGIBLE = 0.002  # standard deviations of the outcome: a question that gains less is not asked
_BY_LUCK, _HALVINGS = 0.1, 8

Clauses = list[tuple[list[int], int]]


def best_tree(free: Valuation) -> Choice:
    """Search the model's values, which are steady, and the doubly robust scores, which need no model to be right.

    The scores' tree is taken where it does clearly better on held-out rows. Each fold makes that choice again too.
    """
    cases, fitted, search = free.cases, free.fitted, _Search(free)
    folds, every = range(len(fitted.without)), np.ones(len(cases), dtype=bool)
    final = search.by_model(fitted.values[search.rows])
    if not folds:
        chosen = final(cases.recorded, free.allowed)
        return Choice(chosen, chosen, {"tree": final})
    features, usual, again = (
        cases.features[search.rows],
        fitted.usual.select(search.rows),
        np.zeros((2, len(cases)), int),
    )
    for fold, outcomes in enumerate(fitted.without):
        values = outcomes.means(features, usual if outcomes.gap else outcomes.usual(features)) + cases.terms.charges
        trees, rows = (search.by_model(values), search.by_scores(fitted.folds != fold)), fitted.folds == fold
        again[:, rows] = [each(cases.recorded[rows], free.allowed[rows]) for each in trees]

    def scores_win(rows: Array) -> bool:
        lead: Estimate = free.estimate([(again[1], 1.0 * rows), (again[0], -1.0 * rows)]) * cases.settings.sign
        return lead.clearly_positive(_BY_LUCK)

    final = search.by_scores(every) if scores_win(every) else final
    kinds = np.array([scores_win(fitted.folds != fold) for fold in folds])
    return Choice(final(cases.recorded, free.allowed), np.where(kinds[fitted.folds], *again[::-1]), {"tree": final})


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

    def by_model(self, values: Array) -> DecisionList:
        return self._affordable(self._shares[:, None] * values)

    def by_scores(self, used: Array) -> DecisionList:
        free, rows = self.free, self.rows
        scores, tried = self._shares[:, None] * free.fitted.held_out[rows], np.isin(rows, self._samples[1])
        times = free.trial.sum() / tried.sum()
        scores[np.arange(len(rows)), free.cases.action[rows]] += times * tried * free.estimate.corrections[rows]
        return self._affordable(scores * used[rows, None])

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
