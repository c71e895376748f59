"""Fits that run every step of a method, and too briefly to learn. For tests that assert nothing of what is learned."""

from contextlib import contextmanager

import pytest

_LENGTHS = {
    "methods.structural.model.lasso._UPDATES": 30,
    "methods.structural.model.refit._UPDATES": 20,
    "methods.structural.model.outcome_training._UPDATES": 50,
    "methods.structural.imitating._UPDATES": (30, 30),
    "methods.structural.valuation._IMAGINED_STEPS": 5000,
    "methods.structural.comparison._MOST_STEPS": 3000,
    "methods.structural.validation._REPLAYED_STEPS": 2000,
    "methods.sequence.candidates._COMPARED_STEPS": 1000,
    "methods.sequence.baselines._STEPS": 1000,
    "methods.latent.candidates._STEPS": 10_000,
    "methods.latent.model.ensemble._MOST_STARTS": 2,
    "policies.actor._IMITATING_UPDATES": 30,
    "evaluation.cross_fitting._PLAYED_STEPS": 1000,
    "evaluation.diagnostics._REPLAYED_STEPS": 1000,
}


@contextmanager
def briefly():
    with pytest.MonkeyPatch.context() as patch:
        for name, length in _LENGTHS.items():
            patch.setattr(f"rayca.{name}", length)
        yield
