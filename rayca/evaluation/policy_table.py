"""A small policy as rows that a person can follow."""

from __future__ import annotations

from collections import Counter

import numpy as np

from rayca.core.types import Array, Episodes, Simulator, stream
from rayca.policies.policy import Actor, Policy
from rayca.protocols.findings import TableRow
from rayca.simulation.rollout import rollout
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.contexts import Context, described

_MAX_ROWS, _DEPTH, _EPISODES = 20, 3, 2000

Rows = list[TableRow]


def by_context(alphabet: Alphabet, contexts: list[Context], actions: Array) -> Rows:
    if len(set(actions)) == 1:
        return [TableRow(when="always", action=alphabet.action_names[actions[0]])]
    rows = [
        TableRow(when=described(alphabet, context), action=alphabet.action_names[action])
        for context, action in zip(contexts, actions, strict=True)
    ]
    return rows if len(rows) <= _MAX_ROWS else []


def by_history(model: Simulator, alphabet: Alphabet, policy: Policy, seed: int) -> Rows:
    """Return the first decisions after the histories that the model finds common, as deep as the table stays small."""
    played = rollout(model, Actor(policy), _EPISODES, stream(seed, "table"), min(_DEPTH, model.horizon))
    actions = np.array(alphabet.action_names, dtype=object)[alphabet.action_indices(played.actions)]
    histories = np.full(len(played), "", dtype=object)
    rows: Rows = []
    for time in range(played.lengths.max()):
        alive = np.flatnonzero(played.lengths > time)
        steps = played.first_steps[alive] + time
        before = [played.actions[steps - 1], played.rewards[steps - 1]] if time else []
        news = np.column_stack([steps * 0.0, played.observations[played.row_of_step[steps]], *before]).copy("C")
        _, first, kind = np.unique(news.view(f"V{news[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
        histories[alive] += np.array([_news(played, step, time, actions) for step in steps[first]], dtype=object)[kind]
        counts = Counter(zip(histories[alive], actions[steps], strict=True))
        common = {pair: count for pair, count in counts.items() if count >= _EPISODES / 100}
        if len(rows) + len(common) > _MAX_ROWS or sum(common.values()) < 0.85 * len(alive):
            break
        rows += [TableRow(when=history, action=action) for history, action in sorted(common)]
    return rows


def _news(played: Episodes, step: int, time: int, actions: Array) -> str:
    columns, values = played.schema.observations, played.observations[played.row_of_step[step]]
    seen = [
        f"{column.name} {column.decode(value) if column.labels else format(value, '.4g')}"
        for column, value in zip(columns, values, strict=True)
        if not np.isnan(value)
    ]
    if not time:
        return ", ".join(seen) or "at the start"
    return f"; after {actions[step - 1]}: " + ", ".join(
        [*seen, f"{played.schema.reward} {played.rewards[step - 1]:.4g}"]
    )
