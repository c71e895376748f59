"""Summing out the hidden values of whole episodes."""

import numpy as np

from rayca.core.compiling import compiled
from rayca.core.types import Array


@compiled()
def sum_out(terms: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """`terms[step, z, z']` is the log-probability of a step, and the first of an episode includes that of z.

    Return each episode's log-likelihood, its gradient (the posterior of z and z'), and the belief after each step.
    """
    states, first = terms.shape[1], 0
    totals, pairs, beliefs = np.zeros(len(lengths)), np.empty(terms.shape), np.zeros(terms.shape[:2])
    earlier, later = np.empty(states), np.empty(states)
    for episode, length in enumerate(lengths):
        for step in range(first, first + length):
            top = terms[step].max()
            for old in range(states):
                weight = beliefs[step - 1, old] if step > first else 1.0
                for new in range(states):
                    pairs[step, old, new] = weight * np.exp(terms[step, old, new] - top) + 1e-300
                    beliefs[step, new] += pairs[step, old, new]
            total = beliefs[step].sum()
            totals[episode] += top + np.log(total)
            for new in range(states):
                for old in range(states):
                    pairs[step, old, new] /= beliefs[step, new]
                beliefs[step, new] /= total
        first += length
        for state in range(states):
            later[state] = beliefs[first - 1, state]
        for step in range(first - 1, first - length - 1, -1):
            for old in range(states):
                earlier[old] = 0
                for new in range(states):
                    pairs[step, old, new] *= later[new]
                    earlier[old] += pairs[step, old, new]
            earlier, later = later, earlier
    return totals, pairs, beliefs
