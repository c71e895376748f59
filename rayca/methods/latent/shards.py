"""A large log and a trial, as the data of an exact pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rayca.core.parts import Result
from rayca.core.types import Array, Episodes
from rayca.data.folder import Folder
from rayca.data.reader import Reading
from rayca.methods.latent.model.corpus import Corpus
from rayca.tabular.alphabet import Alphabet


@dataclass(frozen=True, eq=False)
class Shards:
    folder: Folder
    trial: Episodes
    alphabet: Alphabet
    confounded: bool

    def map(self, function: Callable[[Corpus, Array], Result]) -> Iterator[Result]:
        of_episodes = partial(_on_all, function, self.alphabet)
        yield from self.folder.map(partial(_of_part, of_episodes, self.confounded), "An exact pass")
        if len(self.trial):
            yield of_episodes(self.trial)


def _on_all(function: Callable[[Corpus, Array], Result], alphabet: Alphabet, episodes: Episodes) -> Result:
    return function(corpus := Corpus.of(episodes, alphabet), np.arange(len(corpus.repeats)))


def _of_part(function: Callable[[Episodes], Result], confounded: bool, part: Reading) -> Result:
    return function(part.episodes.marked(confounded=confounded))
