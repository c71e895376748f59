"""A method that gives only its model, and takes its values, intervals and checks from the shared path."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import Any

from rayca.core.types import Episodes, Rng, stream
from rayca.core.workers import parallel_calls
from rayca.errors import InputError, quoted
from rayca.evaluation import compatibility, two_regimes
from rayca.evaluation.cross_fitting import CrossFit
from rayca.policies.policy import Policy
from rayca.protocols.findings import Checked, Findings
from rayca.protocols.learner import BoundLearner
from rayca.protocols.method import Context, Method, Solution
from rayca.protocols.model import Model
from rayca.tabular.alphabet import Alphabet


class Family(Method):
    """Subclass it, and write `model`. Each of the two functions is called once for all the data, and once a fold.

    `episodes.confounded` marks the log. The model's state is taken to be the last observation. It may also have:

    - `states(memory, rng)` and `summary(memory)`, if its state is more. For each memory of its filter, they draw a
      state and return a few dozen numbers.
    - `as_logged(state, observation, reward, rng)`, which acts as the log's decision maker does. It is then checked
      against a confounded log too.
    - `without_rows(rng)`, which returns the model to be stored. A model that keeps rows of the data needs it.
    """

    takes_series, takes_clusters = False, True

    @abstractmethod
    def model(self, episodes: Episodes, settings: Any, rng: Rng) -> Model: ...

    def candidates(
        self, model: Model, episodes: Episodes, settings: Any, learner: BoundLearner | None, rng: Rng
    ) -> dict[str, Policy]:
        """Return policies by name: by default the one that the user's learner finds in the model."""
        return {learner.name: learner.learn(model.world(), rng)[0]} if learner else {}

    def check(self, episodes: Episodes, settings: Any) -> list[str]:
        if amounts := [column.name for column in episodes.schema.actions if column.labels is None]:
            raise InputError(
                f"{quoted(amounts[0])} is continuous, and {settings.method} takes labels.\nPass --action-kind discrete."
            )
        return []

    def fit(self, episodes: Episodes, settings: Any, context: Context) -> Solution:
        seed, alphabet = context.seed, Alphabet.of(episodes)
        model = self.model(episodes, settings, stream(seed, "fit"))
        folds = CrossFit(episodes, alphabet.actions, model.horizon, settings, seed)
        parts = [episodes.select(used) for used in folds.training]
        ensemble = parallel_calls(
            [partial(self.model, each, settings, stream(seed, "refit", at)) for at, each in enumerate(parts)]
        )
        proposals = self.candidates(model, episodes, settings, context.learner, stream(seed, "train"))
        again = [
            partial(self.candidates, *each, settings, context.learner) for each in zip(ensemble, parts, strict=True)
        ]
        found = folds.evaluated(ensemble, proposals, again)
        both = episodes.confounded.any() and not episodes.confounded.all()
        findings = Findings.of(
            found.findings,
            two_regimes.within_bounds(found.findings.estimates, episodes, found.policy, alphabet),
            two_regimes.about_the_log(None, episodes, alphabet, model.horizon, ()),
            Checked(checks=[compatibility.as_check(compatibility.mismatches(episodes, alphabet))]) if both else None,
        )
        return Solution(model, found.policy, findings, ensemble=tuple(ensemble))
