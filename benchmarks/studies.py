"""Coverage and wrong advice on simulated studies of each kind."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

import rayca
from benchmarks.measuring import Figures
from benchmarks.study_kinds import KINDS


def simulated(seeds: Iterable[int] = range(1000, 1100), kinds: Iterable[str] = KINDS) -> Figures:
    """With no gain, an `adopt` is wrong. Under hidden bias, it counts only if it is said to bear that bias."""
    found = {}
    for kind in kinds:
        tally = defaultdict(list)
        for seed in seeds:
            try:
                real, null = (KINDS[kind](seed, gain) for gain in (1.0, 0.0))
                fitted, said = rayca.fit(**real.options), rayca.fit(**null.options).summary
            except rayca.InputError:
                tally["refused"].append(1)
                continue
            for name, value, truth in real.truths(fitted):
                tally[name].append(value["low"] - 1e-9 <= truth <= value["high"] + 1e-9)
            bears_it = kind != "hidden bias" or said["sensitivity"]["flips_at"] >= 2
            tally["adopted"].append(fitted.summary["advice"] == "adopt")
            tally["wrongly adopted"].append(said["advice"] == "adopt" and bears_it)
        found[kind] = {name: len(each) if name == "refused" else np.mean(each) for name, each in tally.items()}
    return found
