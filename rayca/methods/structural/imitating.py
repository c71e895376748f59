"""The log's controller, as a policy and as something to compare a policy with."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rayca.core.types import Array, Episodes, Rng
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import REACTING
from rayca.policies.greedy import Greedy
from rayca.policies.imitation import Imitation
from rayca.policies.policy import Policy
from rayca.policies.steering import Steering

_MOST_ROWS, _ROWS_PER_UPDATE, _UPDATES = 100_000, 5, (3600, 6000)
# An imitator that sees its last action can learn to repeat it, which predicts well and steers badly.
# So it has a memory only if the present leaves over a tenth of the actions' variance, and that explains most of it.
_UNEXPLAINED, _WORTH_A_MEMORY = 0.1, 0.4
_FEWEST_CHANGES = 30
_WIDE = 0.2  # a scatter, as a share of the range: even draws have 0.29, and noise about one level has under 0.15


@dataclass(frozen=True, eq=False)
class Practice:
    imitation: Policy | None  # none where the labels that were chosen have nothing to do with the state
    reacts: Array  # which actions the state explains
    is_experiment: bool  # the actions cover their range at random or by a plan, so there is no controller
    limits: Array
    by_likeness: Imitation | None  # draws the actions, where some are labels

    @classmethod
    def of(cls, model: StructuralModel, episodes: Episodes, like: Policy, device: str, rng: Rng) -> Practice:
        """The imitation has the filter of the policy `like`."""
        from rayca.core.torch_backend import Backend  # loads torch
        from rayca.policies.actor import classifier, imitator

        labelled = np.array([column.labels is not None for column in model.schema.actions])
        limits = np.array([episodes.actions.min(axis=0), episodes.actions.max(axis=0)])
        drawing, choices = Imitation(episodes, rng) if labelled.any() else None, model.world().choices
        if drawing and not drawing.neighbours:
            return cls(None, np.zeros_like(labelled), True, limits, drawing)
        rows, backend = model.transitions(episodes), Backend(device, rng)
        rows = rows.select(rng.permutation(len(rows))[:_MOST_ROWS])
        features = like.filter.features(np.hstack([rows.state, model.dynamics.embeddings[rows.domain]]))
        held, place = np.unique(rows.block, return_inverse=True)[1] % 8 == 0, np.arange(features.shape[1])
        present = (place < rows.following.shape[1]) | (place >= rows.state.shape[1])
        masks = np.unique([present, np.ones_like(present)], axis=0)
        updates, inputs = int(np.clip(len(rows) // _ROWS_PER_UPDATE, *_UPDATES)), backend.tensor(features[~held])
        rules: list[Greedy] | list[Steering]
        if drawing:
            networks = classifier(inputs, choices.nearest(rows.action[~held]), choices.sizes, backend, masks, updates)
            rules = [Greedy(networks.export().member(at), choices) for at in range(len(masks))]
        else:
            allowed = limits.clip(*model.action_range)
            networks = imitator(
                inputs, backend.tensor(rows.action[~held]), allowed, backend, masks, updates, rough=False
            )
            rules = [Steering(networks.export().member(at), allowed) for at in range(len(masks))]

        def error(guess: Array) -> Array:
            return np.where(labelled, guess != rows.action[held], (guess - rows.action[held]) ** 2).mean(axis=0)

        usual = rows.action.mean(axis=0)
        usual[labelled] = [np.bincount(each.astype(int)).argmax() for each in rows.action.T[labelled]]
        left = [error(rule.choose(features[held], 0)) for rule in rules]
        shares = [each / np.maximum(error(usual), 1e-300) for each in left]
        remembers = shares[0].max() > _UNEXPLAINED and shares[-1].mean() < _WORTH_A_MEMORY * shares[0].mean()
        # The state follows a step test, and so seems to explain it, though not as well as the last action does.
        by_plan = seldom_changed(episodes) | (
            _is_held(episodes) & (left[0] > error(episodes.actions[rows.step[held] - 1]))
        )
        reacts, spread = (shares[0] < REACTING) & ~by_plan, rows.action.std(axis=0)
        wide = np.where(labelled, error(usual) > _WIDE, spread >= _WIDE * np.ptp(model.action_range, axis=0))
        imitation = replace(like, rule=rules[-1 if remembers else 0])
        return cls(imitation, reacts, bool(wide.all() and not reacts.any()), limits, drawing)

    def reaction(self, state: Array) -> Array:
        """What hardly depends on the state is better replayed as it was."""
        assert self.imitation
        return self.reacts * self.imitation.rule.choose(self.imitation.filter.features(state), 0)


def seldom_changed(episodes: Episodes) -> Array:
    """Return which actions took so few steps that an imitator would learn them by heart."""
    return (np.diff(episodes.actions, axis=0) != 0).sum(axis=0) < _FEWEST_CHANGES


def _is_held(episodes: Episodes) -> Array:
    """Return which actions mostly stay as they are. A controller at a limit does too, so other levels count first."""
    before, same = episodes.actions[:-1], np.diff(episodes.actions, axis=0) == 0
    inner = (before > before.min(axis=0)) & (before < before.max(axis=0))
    counted = inner | ~inner.any(axis=0)
    return (same & counted).sum(axis=0) > counted.sum(axis=0) / 2
