"""A folder's files and a trial, as the parts of an exact pass."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.data.folder import Folder
from rayca.data.translate import translate
from rayca.methods.latent.model.corpus import Corpus
from rayca.tabular.alphabet import Alphabet


@dataclass(frozen=True, eq=False)
class Shards:
    """A worker reads a file when it is first asked for it, and keeps its symbols."""

    folder: Folder
    trial: Episodes
    alphabet: Alphabet
    confounded: bool
    _held: dict[int, Corpus] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.folder.files) + bool(len(self.trial))

    def __getitem__(self, at: int) -> tuple[Corpus, Array]:
        if at not in self._held:
            episodes = self.trial
            if at < len(self.folder.files):
                episodes = translate(self.folder.read(at).episodes, self.alphabet.schema, self.folder.files[at].path)
                episodes = episodes.marked(confounded=self.confounded)
            self._held[at] = Corpus.of(episodes, self.alphabet)
        return self._held[at], np.arange(len(self._held[at].repeats))
