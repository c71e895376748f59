"""Fits that run every step of a method, but not for as long as they would for a user."""

from contextlib import contextmanager

import pytest

# Fewer updates, starts and simulated episodes: what is learned is a little noisier.
HURRIED = {
    "methods.structural.model.lasso._UPDATES": 200,
    "methods.structural.model.refit._UPDATES": 150,
    "methods.sequence.suitability._MOST_STEPS": 4000,
    "methods.structural.valuation._IMAGINED_STEPS": 20_000,
    "methods.structural.comparison._MOST_STEPS": 8000,
    "methods.structural.validation._REPLAYED_STEPS": 5000,
    "methods.structural.imitating._UPDATES": (300, 300),
    "methods.sequence.model.training._FEWEST_UPDATES": 200,
    "methods.sequence.model.training._MOST_UPDATES": 200,
    "methods.sequence.planning._UPDATES": 300,
    "methods.sequence.candidates._COMPARED_STEPS": 4000,
    "methods.sequence.baselines._STEPS": 4000,
    "methods.latent.candidates._STEPS": 40_000,
    "methods.latent.model.ensemble._MOST_STARTS": 2,
    "methods.latent.model.validation._MAX_STEPS": 40_000,
    "policies.actor._IMITATING_UPDATES": 300,
    "policies.actor._SCORED_STEPS": 5000,
    "evaluation.cross_fitting._PLAYED_STEPS": 5000,
    "evaluation.diagnostics._REPLAYED_STEPS": 5000,
}
# Too brief to learn, for tests that assert nothing of what is learned.
BRIEF = HURRIED | {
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
    "policies.model_free._FIRST_ROUNDS": 4,
    "policies.actor._IMITATING_UPDATES": 30,
    "evaluation.cross_fitting._PLAYED_STEPS": 1000,
    "evaluation.diagnostics._REPLAYED_STEPS": 1000,
}


@contextmanager
def briefly(lengths=BRIEF):
    with pytest.MonkeyPatch.context() as patch:
        for name, length in lengths.items():
            patch.setattr(f"rayca.{name}", length)
        yield
