"""Judging a model by episodes that it was not fitted to."""

import numpy as np

from rayca.core.types import Array, Episodes
from rayca.protocols.findings import Errors
from rayca.protocols.method import Row
from rayca.protocols.metric import Case, Metric, MetricInfo
from rayca.protocols.model import HasLikelihood, HasPredictions


class HeldOut(Metric):
    columns = {
        "heldout_error": MetricInfo(
            "Relative error", 'of one step on held-out data, where "nothing changes" has 1', False
        ),
        "heldout_log_likelihood": MetricInfo("Log-likelihood per episode", "measured on held-out trial episodes", True),
    }

    def __call__(self, case: Case) -> Row:
        model, held_out, errors = case.solution.model, case.held_out, case.solution.findings.heldout_error
        found = {}
        if held_out and isinstance(model, HasLikelihood):
            found["heldout_log_likelihood"] = float(model.log_likelihood(held_out).mean())
        if held_out and isinstance(model, HasPredictions):
            errors = one_step_errors(model.predictions(held_out), held_out)
        if errors:
            ratios = [error.model / error.nothing_changes for error in errors.values() if error.nothing_changes]
            found["heldout_error"] = float(np.mean(ratios or [0.0]))
        return found


def one_step_errors(predicted: Array, episodes: Episodes) -> dict[str, Errors]:
    """Return each measurement's error beside that of "nothing changes", over the steps that are wholly recorded."""
    state, following = (episodes.observations[episodes.row_of_step + ahead] for ahead in (0, 1))
    if not (whole := ~np.isnan(state + following).any(axis=1)).any():
        return {}
    ours, still = (np.sqrt(((guess - following)[whole] ** 2).mean(axis=0)) for guess in (predicted, state))
    return {
        column.name: Errors(model=ours[at], nothing_changes=still[at])
        for at, column in enumerate(episodes.schema.observations)
    }
