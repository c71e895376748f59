"""Boosted trees: grown by LightGBM, and kept and evaluated as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rayca.core.types import Array

FEWEST_ROWS = 400
_SPLITS = 8  # so that a row's answers in one tree fit a byte
_MOST_TREES, _PATIENCE = 150, 8
_CELLS_AT_ONCE = 2**17
_PARAMETERS = {
    "num_leaves": _SPLITS + 1,
    "learning_rate": 0.15,
    "min_data_in_leaf": 30,
    "lambda_l2": 5.0,
    "max_bin": 63,
    "use_missing": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True, eq=False)
class Forest:
    """Each tree asks all its questions of a row at once, and looks the answers up."""

    features: Array  # (splits, trees)
    thresholds: Array  # (splits, trees)
    values: Array  # (trees, 2 ** splits)

    def __call__(self, features: Array) -> Array:
        total, size = np.empty(len(features)), _CELLS_AT_ONCE // len(self.values)
        offsets = np.arange(len(self.values))[:, None] << _SPLITS
        for first in range(0, len(features), size):
            columns = np.ascontiguousarray(features[first : first + size].T)
            answers = np.zeros((len(self.values), columns.shape[1]), dtype=np.uint8)
            for asked, thresholds in zip(self.features[::-1], self.thresholds[::-1], strict=True):
                answers += answers
                answers += (columns[asked] > thresholds[:, None]).view(np.uint8)
            total[first : first + size] = self.values.take(answers + offsets).sum(axis=0)
        return total


def boost(features: Array, target: Array, weight: Array, held_out: Array) -> Forest | None:
    """Fit weighted least squares. Return None unless the trees clearly beat zero on the held-out rows."""
    if len(target) < FEWEST_ROWS or not features.shape[1] or not 0 < held_out.mean() < 0.5:
        return None
    import lightgbm  # slow to load, and a stored policy does without it

    everyone = lightgbm.Dataset(features, target, weight=weight / weight.mean(), params=_PARAMETERS)
    growing, judging = (everyone.subset(np.flatnonzero(rows).tolist()) for rows in (~held_out, held_out))
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    trees = lightgbm.train(_PARAMETERS, growing, _MOST_TREES, [judging], callbacks=[stopping])
    seen, said = target[held_out], trees.predict(features[held_out], num_threads=1)
    gains = weight[held_out] * (seen**2 - (seen - said) ** 2)
    if gains.mean() <= gains.std() / np.sqrt(len(gains)):
        return None
    return as_forest(trees)


def as_forest(booster: Any) -> Forest:
    trees = [each["tree_structure"] for each in booster.dump_model()["tree_info"]]
    features, thresholds = np.zeros((_SPLITS, len(trees)), dtype=np.int64), np.zeros((_SPLITS, len(trees)))
    answers = np.arange(2**_SPLITS)

    def values(node: dict[str, Any], tree: int) -> Array:
        if "leaf_value" in node:
            return np.full(len(answers), float(node["leaf_value"]))
        at = node["split_index"]
        features[at, tree], thresholds[at, tree] = node["split_feature"], node["threshold"]
        return np.where(answers >> at & 1, values(node["right_child"], tree), values(node["left_child"], tree))

    table = np.array([values(root, tree) for tree, root in enumerate(trees)], dtype=np.float32)
    return Forest(features, thresholds.astype(np.float32), table)
