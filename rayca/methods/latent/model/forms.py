"""Three ways in which what is seen can hang on the hidden state.

In the paper, a state emits the observation and the reward of the step that reached it. That can describe any system,
but only with a copy of each state for each way of reaching it. A log cannot tell what actions do to such copies, so
they let confounding back in. A form that needs no copies is fitted without them, and they are added at the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayca.core.types import Array
from rayca.methods.latent.model.kernels import Sequences, Tables
from rayca.tabular.alphabet import Alphabet
from rayca.tabular.pomdp import Pomdp

KINDS = {"arrival": (False, False), "departure": (True, False), "sensing": (True, True)}


@dataclass(frozen=True, eq=False)
class Form:
    """With `departure`, the reward hangs on the action and the state that it is taken in.

    With `sensing` it does too, and the rest hangs on the last action as well as the state, as a test's result does.
    Such a channel has a block of emission rows for each action, and with `sensing` one more for the start.
    """

    alphabet: Alphabet
    kind: str = "arrival"

    @cached_property
    def _blocks(self) -> Array:
        (paid, sensing), actions = KINDS[self.kind], len(self.alphabet.actions)
        blocks = np.full(len(self.alphabet.channels), actions + 1 if sensing else 1)
        blocks[len(self.alphabet.observations)] = actions if paid else 1
        return blocks

    @cached_property
    def offsets(self) -> Array:
        """The first emission row of each block, and then the row for what was not recorded."""
        return np.cumsum([0, *np.diff(self.alphabet.offsets).repeat(self._blocks)])

    @cached_property
    def _firsts(self) -> Array:
        return self.offsets[np.cumsum([0, *self._blocks])]

    @property
    def copies(self) -> int:
        """How many states of the finished model each fitted one becomes."""
        paid, sensing = KINDS[self.kind]
        return len(self.alphabet.reward) ** paid * len(self.alphabet.actions) ** sensing + sensing

    @property
    def extra_chances(self) -> int:
        """How many more probabilities a state has than in the paper's form."""
        return int((self._blocks - 1) @ (np.diff(self.alphabet.offsets) - 1))

    def channels(self, emission: Array) -> Iterator[Array]:
        """Yield a view of each channel's rows, shape (blocks, levels, Z)."""
        for first, last, blocks in zip(self._firsts, self._firsts[1:], self._blocks, strict=False):
            yield emission[first:last].reshape(blocks, -1, emission.shape[1])

    def coded(self, plain: Sequences) -> Sequences:
        """Return sequences of the alphabet's symbols in this form's."""
        alphabet, reward = self.alphabet, len(self.alphabet.observations)
        if self.kind == "arrival":
            return plain
        # An episode's last row has the action one past the last, which the roll hands to the next one's start.
        symbols, blocks = plain.symbols.copy(), np.roll(plain.actions, 1)[:, None] * (self._blocks > 1)
        symbols[:, reward], blocks[:, reward] = np.roll(symbols[:, reward], -1), plain.actions
        rows = symbols - alphabet.offsets[:-1] + self._firsts[:-1] + blocks * np.diff(alphabet.offsets)
        return plain._replace(symbols=np.where(symbols == alphabet.missing, self.offsets[-1], rows).astype(np.int32))

    def pomdp(self, counts: Tables, horizon: int) -> Pomdp:
        """Return the model whose probabilities are proportional to unpadded counts."""
        initial, transition, emission, logging = (table + np.float64(1e-12) for table in counts)
        initial, transition, logging = initial / initial.sum(), shares(transition, 2), shares(logging, 0)
        channels, at = [shares(each, 1) for each in self.channels(emission)], len(self.alphabet.observations)
        if self.kind == "arrival":
            return Pomdp(
                self.alphabet, initial, transition, np.vstack([each[0] for each in channels]), logging, horizon
            )
        # A copy is reached by one action, if that matters, and with one reward. Episodes start in the last.
        block, level = np.divmod(np.arange(self.copies), len(self.alphabet.reward))
        reached = (block == np.arange(len(transition))[:, None]) | (self.kind != "sensing")
        chances = (channels[at][:, level] * reached[..., None]).swapaxes(1, 2)
        transition = (chances[..., None] * transition[:, :, None]).reshape(*transition.shape[:2], -1)
        emissions = [np.hstack([*each[block]]) for each in channels[:at] + channels[at + 1 :]]
        emissions.insert(at, np.eye(len(self.alphabet.reward))[:, level].repeat(len(initial), axis=1))
        initial = np.pad(initial, ((self.copies - 1) * len(initial), 0))
        transition, logging = (np.concatenate([each] * self.copies, axis=1) for each in (transition, logging))
        return Pomdp(self.alphabet, initial, transition, np.vstack(emissions), logging, horizon)


def shares(counts: Array, axis: int = 1) -> Array:
    return counts / counts.sum(axis=axis, keepdims=True)
