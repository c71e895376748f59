"""Return and divergence on tiger against the size of the trial, and the manual's figure."""

from pathlib import Path

from experiment import load, show

from rayca.report.curves import learning_curves
from rayca.report.drawing import as_png
from rayca.report.tables import mean_table, saved_table

study = load("tiger")
show(mean_table(study, "return", "trial_episodes"), mean_table(study, "js", "trial_episodes"), saved_table(study))
figure = learning_curves(load("tiger", "expert == 'noisy_good'"), "return")
(Path(__file__).parents[1] / "docs" / "figures" / "tiger.png").write_bytes(as_png(figure))
