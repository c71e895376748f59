"""Each stored filter, for one case. A class here follows the stored class of its name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rayca.errors import InputError, quoted
from rayca.onnx_export.graph import Node, joined
from rayca.onnx_export.parts import affine, known, nearest, network, position_of
from rayca.policies.model_free import KEPT


def traced(stored: Any) -> AsRecorded:
    kinds = {"AsRecorded": AsRecorded} | {each.__name__: each for each in AsRecorded.__subclasses__()}
    return kinds[built_in_name(stored, kinds)](stored)


def built_in_name(stored: Any, names: Any) -> str:
    if (kind := type(stored)).__name__ not in names or not kind.__module__.startswith("rayca."):
        raise InputError(f"the policy has a {quoted(kind.__name__)}, which ONNX cannot hold.\nUse its policy.zip.")
    return kind.__name__


@dataclass
class AsRecorded:
    stored: Any

    def start(self, observation: Node) -> Node:
        return observation

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        return observation

    def features(self, memory: Node) -> Node:
        return memory

    def _blank(self, observation: Node) -> Node:
        """For a memory that begins as the observation, and then some constants."""
        return joined(observation, self.stored.start(observation.sample[None])[0, len(observation) :])


class WholeHistory(AsRecorded):
    start = AsRecorded._blank

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        width, earlier = len(observation), self.stored.stages - 1
        seen, gone, latest = memory[:width], memory[width], joined(memory[:width], action, reward)
        now = gone == np.arange(earlier).repeat(len(latest))
        past = now.where(joined(*[latest] * earlier), memory[width + 1 :])
        return joined(observation.or_else(seen), gone + 1, past)


class RecentPast(AsRecorded):
    start = AsRecorded._blank

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        stored, width = self.stored, len(observation)
        taken = position_of(action, stored.actions)
        paid = reward - stored.usual_reward + (0 if stored.charges is None else taken.pick(stored.charges))
        latest, kept = (
            joined(taken.pick(np.eye(len(stored.actions))), paid.or_else(0)),
            KEPT.repeat(len(stored.actions) + 1),
        )
        means = memory[width:] * kept + joined(*[latest] * len(KEPT)) * (1 - kept)
        return joined(observation.or_else(memory[:width]), means)


class Observed(AsRecorded):
    def start(self, observation: Node) -> Node:
        return observation.or_else(0)

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        return observation.or_else(memory)

    def features(self, memory: Node) -> Node:
        codes = [np.arange(len(each.labels)) if each.labels else [np.nan] for each in self.stored.schema.observations]
        values, labels = memory[np.repeat(np.arange(len(codes)), [*map(len, codes)])], np.concatenate([[], *codes])
        return memory.graph.constant(np.isnan(labels)).where(values, values == labels)


class Standardised(AsRecorded):
    def start(self, observation: Node) -> Node:
        return traced(self.stored.inner).start(observation)

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        return traced(self.stored.inner).update(memory, action, observation, reward)

    def features(self, memory: Node) -> Node:
        return (traced(self.stored.inner).features(memory) - self.stored.centre) / self.stored.scale


class Pomdp(AsRecorded):
    def start(self, observation: Node) -> Node:
        return self._conditioned(observation.like(self.stored.initial), observation, 1.0)

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        predicted = memory @ position_of(action, self.stored.alphabet.actions).pick(self.stored.transition * 1.0)
        return self._conditioned(predicted, joined(observation, reward), self.stored.survival)

    def _conditioned(self, belief: Node, values: Node, survival: Any) -> Node:
        alphabet, count = self.stored.alphabet, len(values)
        if not count:
            return belief
        labelled = np.array([*(each.labels is not None for each in alphabet.schema.observations), False])[:count]
        values = known(values, labelled)
        rows = values.isnan().where(
            alphabet.missing, nearest(alphabet.channels[:count], values) + alphabet.offsets[:count]
        )
        joint = belief * survival * rows.pick(np.vstack([self.stored.emission, np.ones(len(belief))])).reduce("Prod")
        return (joint / joint.sum()).or_else(belief)


def sequence_inputs(encoding: Any, recorded: Node) -> Node:
    """Follows `Encoding.inputs`."""
    width, discrete = len(encoding.centre), encoding.discrete
    amounts = (
        _standard(encoding, recorded[:width])[np.flatnonzero(encoding.numeric)].clip(-6, 6)
        if encoding.numeric.any()
        else []
    )
    values, sizes = recorded[discrete], [*encoding.sizes(discrete), len(encoding.alphabet.actions)]
    levels = values.isnan().where(-1, nearest([encoding.alphabet.observations[at] for at in discrete], values))
    codes = joined(levels, recorded[[-1]])[np.repeat(np.arange(len(sizes)), sizes)]
    return joined(
        amounts, recorded[width + np.flatnonzero(encoding.gaps)], codes == np.concatenate([*map(np.arange, sizes)])
    )


def _standard(encoding: Any, values: Node) -> Node:
    return ((values - encoding.centre) / encoding.scale).or_else(0)


def before(weights: Any, inputs: Node, outputs: slice) -> Node:
    """Follows `Weights.before`, for one group of its logits, and returns their chances."""
    hidden = affine(affine(inputs, weights.first, weights.sites[-1]).apply("Relu"), weights.looking).apply("Relu")
    return affine(hidden, weights.choosing[:, outputs]).clip(-30, 30).apply("Softmax")


class Beliefs(AsRecorded):
    def start(self, observation: Node) -> Node:
        encoding, weights = self.stored.encoding, self.stored.weights
        seen = known(observation, ~encoding.numeric)
        recorded = joined(seen, seen.isnan(), [-1])
        return joined(recorded, before(weights, sequence_inputs(encoding, recorded), slice(weights.states)))

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        encoding, states, charges = self.stored.encoding, self.stored.weights.states, self.stored.charges
        seen, taken = known(observation, ~encoding.numeric), position_of(action, encoding.alphabet.actions)
        belief, paid = memory[-states:], reward if charges is None else reward + taken.pick(charges)
        belief = self._belief(memory[:-states], belief, taken, seen, paid) if states > 1 else belief
        return joined(seen.or_else(memory[: len(seen)]), seen.isnan(), taken, belief)

    def _belief(self, recorded: Node, belief: Node, taken: Node, seen: Node, reward: Node) -> Node:
        encoding, weights = self.stored.encoding, self.stored.weights
        states, count, rewards = weights.states, len(weights.groups), encoding.alphabet.reward
        hidden = affine(sequence_inputs(encoding, recorded), weights.first, weights.sites[-1]) + taken.pick(
            weights.actions[0]
        )
        hidden = (affine(hidden.apply("Relu"), weights.second) + taken.pick(weights.actions[1])).apply("Relu")
        outputs = affine(hidden, weights.heads.reshape(len(weights.heads), -1)).reshape(states, -1)
        odds = outputs.take(slice(count), 1).clip(-30, 30).exp()
        chances = odds / (odds @ (weights.groups @ weights.groups.T))
        drawn, at = encoding.drawn_labels, encoding.drawn_numbers
        values, sizes = joined(reward, seen[drawn]), [encoding.outcomes, *encoding.sizes(drawn)]
        levels = nearest([rewards, *(encoding.alphabet.observations[each] for each in drawn)], values)
        survival = chances @ (1.0 * np.isin(np.arange(count), states + np.arange(len(rewards))))[:, None]
        unseen = joined(survival, np.ones((states, len(drawn))), axis=1)
        picked = values.isnan().where(unseen, chances.take(levels + np.cumsum([states, *sizes[:-1]]), 1))
        logs = picked.apply("Log") @ np.append(0, np.ones(len(drawn)))
        if len(at):
            moved = _standard(encoding, seen) - _standard(encoding, recorded[: len(seen)]) * encoding.carried
            gaps = seen.isnan()
            if (slopes := encoding.echoing) is not None:
                hot = taken == np.arange(len(encoding.alphabet.actions))
                sources = joined(
                    hot, _standard(encoding, recorded[: len(seen)]), reward, (seen - encoding.centre) / encoding.scale
                )
                moved = moved - sources.or_else(0) @ slopes
                gaps = gaps | (sources.isnan() @ (1.0 * (slopes != 0)) > 0)
            means, scales = (
                outputs.take(count + np.arange(len(at)), 1),
                outputs.take(slice(-len(at), None), 1).clip(-2.5, 2.5),
            )
            noise = ((moved[at] / encoding.surprise[at]).clip(-60, 60) - means) / scales.exp()
            logs = logs - gaps[at].where(0, noise * noise * 0.5 + scales).sum(1)
        onward = (belief * picked.take(0, 1)) @ chances.take(slice(states), 1)
        return (logs + (onward + 1e-300).apply("Log")).apply("Softmax")

    def features(self, memory: Node) -> Node:
        states, encoding = self.stored.weights.states, self.stored.encoding
        return memory if self.stored.raw else joined(sequence_inputs(encoding, memory[:-states]), memory[-states:])


class DomainFilter(AsRecorded):
    def start(self, observation: Node) -> Node:
        return self._blank(observation.or_else(self.stored.dynamics.inputs.centre[: len(observation)]))

    def update(self, memory: Node, action: Node, observation: Node, reward: Node) -> Node:
        dynamics, size, count = self.stored.dynamics, len(self.stored.prior_mean), len(observation)
        width, history = dynamics.inputs.width, dynamics.inputs.history
        state, mean, flat = memory[:width], memory[width : width + size], memory[width + size :]
        pairs = enumerate(dynamics.inputs.tables)
        taken = joined(*(action[at] if table is None else action[at].pick(table) for at, table in pairs))
        if size:
            trend, heads, deviation = self._moments(state, taken, mean)
            surprise = (
                (self._near(observation, trend) - trend) / np.where(dynamics.scale > 0, dynamics.scale, 1)
                - heads @ joined([1], mean)
            ) / deviation
            slopes = heads.take(slice(1, None), 1) * (~surprise.isnan() / deviation).reshape(count, 1)
            flat = flat + (slopes.reshape(count, size, 1) * slopes.reshape(count, 1, size)).sum().reshape(-1)
            mean = mean + _solved(flat.reshape(size, size), surprise.or_else(0) @ slopes)

        def completed() -> Node:
            trend, heads, _ = self._moments(state, taken, mean)
            expected = trend + (heads @ joined([1], mean)) * dynamics.scale
            expected = expected if dynamics.walls is None else _clipped(expected, dynamics.walls)
            return observation.or_else(self._near(expected, dynamics.angles and dynamics.angles.middle))

        seen = memory.graph.either(observation.sum().isnan(), completed, lambda: observation)
        past = [seen - state[:count], taken, state[count : width - count - len(taken)]] if history else []
        return joined(seen, *past, mean, flat)

    def _near(self, values: Node, other: Any) -> Node:
        if not (angles := self.stored.dynamics.angles):
            return values
        return values - ((values - other) / np.where(angles.turn > 0, angles.turn, np.inf)).apply("Round") * angles.turn

    def _moments(self, state: Node, taken: Node, embedding: Node) -> tuple[Node, Node, Any]:
        """Return the linear trend, the mechanism's heads, shape (effects, 1 + coordinates), and its noise's spread."""
        dynamics, mechanism, count = (
            self.stored.dynamics,
            self.stored.dynamics.mechanism,
            len(self.stored.dynamics.scale),
        )
        inputs = (joined(state, taken) - dynamics.inputs.centre) / dynamics.inputs.scale
        trend = affine(inputs, dynamics.linear)
        inputs = inputs if dynamics.within is None else _clipped(inputs, dynamics.within)
        if hasattr(mechanism, "generator"):
            rows = joined(*(joined(inputs, [noise]) for noise in mechanism.QUARTER_MEANS)).reshape(1, 4, -1)
            return trend, network(mechanism.generator, rows).astype(float).reduce("Mean", 1), mechanism.error
        heads, half = network(mechanism.network, inputs).astype(float).reshape(count, -1), 1 + len(embedding)
        log_scale = heads.take(slice(half, None), 1) @ joined([1], embedding)
        return trend, heads.take(slice(half), 1), ((log_scale / 6).apply("Tanh") * 6).exp()

    def features(self, memory: Node) -> Node:
        return memory[: self.stored.dynamics.inputs.width + len(self.stored.prior_mean)]


def _solved(matrix: Node, target: Node) -> Node:
    """Gauss and Jordan's elimination. A precision matrix needs no pivoting."""
    size = len(target)
    rows = joined(matrix, target.reshape(size, 1), axis=1)
    for at in range(size):
        pivot = rows[at]
        rows = rows - (rows.take([at], 1) - np.eye(size)[:, [at]]) * (pivot / pivot[at])
    return rows.take(size, 1)


def _clipped(values: Node, ends: Any) -> Node:
    return values.apply("Max", ends[0]).apply("Min", ends[1])
