"""Small random POMDPs, and their answers by listing every path of hidden states."""

from dataclasses import replace
from itertools import product

import numpy as np

from rayca.core.types import Column, Schema, concatenate
from rayca.simulation.rollout import rollout
from rayca.tabular.alphabet import Alphabet, Levels
from rayca.tabular.pomdp import Pomdp


def random_pomdp(seed, states=3, columns=1, terminates=False, horizon=3):
    rng = np.random.default_rng(seed)
    schema = Schema(tuple(Column(f"obs_{at}", ("x", "y")) for at in range(columns)), (Column("action", ("a", "b")),))
    two = Levels(np.arange(2.0))
    alphabet = Alphabet(schema, (two,) * columns, Levels(np.array([-1.0, 0, 5])), terminates, np.arange(2.0)[:, None])

    def rows(*shape):
        return rng.dirichlet(np.ones(shape[-1]), shape[:-1])

    emission = np.vstack([rows(states, len(levels)).T for levels in alphabet.channels])
    return Pomdp(alphabet, rows(states), rows(2, states, states), emission, rows(states, 2).T, horizon)


def at_random(state, observation, reward, rng):
    return rng.integers(2, size=(len(state), 1)).astype(float)


def ragged_episodes(model, seed):
    """Both regimes, several lengths, repeated episodes and some gaps."""
    rng = np.random.default_rng(seed)
    episodes = concatenate([rollout(model, at_random, 3, rng, horizon) for horizon in (1, 3, 2)])
    observations = np.where(rng.random(episodes.observations.shape) < 0.2, np.nan, episodes.observations)
    episodes = replace(episodes, observations=observations, confounded=rng.random(len(episodes)) < 0.5)
    return episodes.select(np.array([*range(9), 4, 4]))


def emitted_rows(model, episode, time):
    """The rows of the emission table that are seen at one time of a single episode."""
    values = list(episode.observations[time])
    if time > 0:
        values += [episode.rewards[time - 1], float(episode.terminated[0] and time == episode.lengths[0])]
    rows, first = [], 0
    for levels, value in zip(model.alphabet.channels, values, strict=False):
        if not np.isnan(value):
            rows.append(first + list(levels.values).index(value))
        first += len(levels)
    return rows


def paths(model, episode):
    """Yield each path of states with its joint probability."""
    actions = episode.actions[:, 0].astype(int)
    seen = [emitted_rows(model, episode, time) for time in range(len(actions) + 1)]
    for path in product(range(len(model.initial)), repeat=len(actions) + 1):
        chance = model.initial[path[0]]
        for time, state in enumerate(path):
            chance *= model.emission[seen[time], state].prod()
        for action, state, following in zip(actions, path, path[1:], strict=False):
            chance *= model.transition[action, state, following]
            chance *= model.logging[action, state] if episode.confounded[0] else 1
        yield path, chance


def each(episodes):
    return [episodes.select(slice(at, at + 1)) for at in range(len(episodes))]


def counts_by_enumeration(model, episodes):
    tables = model.initial, model.transition, model.emission, model.logging
    initial, transition, emission, logging = map(np.zeros_like, tables)
    for episode in each(episodes):
        listed = list(paths(model, episode))
        total = sum(chance for _, chance in listed)
        for path, chance in listed:
            initial[path[0]] += chance / total
            for time, state in enumerate(path):
                emission[emitted_rows(model, episode, time), state] += chance / total
            for action, state, following in zip(episode.actions[:, 0].astype(int), path, path[1:], strict=False):
                transition[action, state, following] += chance / total
                logging[action, state] += chance / total * episode.confounded[0]
    return initial, transition, emission, logging


def optimal_value(model, belief, steps):
    """Expectimax over every action and symbol, for a model with one observation column."""
    if steps == 0:
        return 0.0
    going_on = model.emission[5] if model.alphabet.terminates else 1
    values = []
    for transition in model.transition:
        predicted = belief @ transition
        value = model.alphabet.reward.values @ model.emission[2:5] @ predicted
        for observation, reward in product(range(2), range(2, 5)):
            joint = predicted * model.emission[observation] * model.emission[reward] * going_on
            value += optimal_value(model, joint, steps - 1)
        values.append(value)
    return max(values)
