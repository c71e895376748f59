"""A method that fits nothing, and scores by how near its three keys are to a known optimum."""

from typing import Annotated, Any

from rayca import plugins as rc

OPTIMUM = {"bowl_x": 0.2, "bowl_y": 0.5, "bowl_z": 0.7}


class BowlSettings(rc.MethodSettings):
    bowl_x: Annotated[float, rc.Searchable()] = 0.0
    bowl_y: Annotated[float, rc.Searchable()] = 0.0
    bowl_z: Annotated[float, rc.Searchable()] = 0.0


class Bowl(rc.Method):
    settings = BowlSettings

    def fit(self, episodes: rc.Episodes, settings: BowlSettings, context: rc.Context) -> rc.Solution:
        return rc.Solution(None, None)

    def reports_early(self, settings: BowlSettings) -> bool:
        return False

    def watch(self, training: Any, held_out: Any, settings: BowlSettings, context: rc.Context, report: Any) -> None:
        report(-sum((getattr(settings, key) - best) ** 2 for key, best in OPTIMUM.items()))
