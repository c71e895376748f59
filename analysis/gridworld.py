"""Return and divergence on the gridworld against the size of the trial."""

from experiment import load, show

from rayca.report.tables import mean_table

show(*(mean_table(load("gridworld"), metric, "trial_episodes") for metric in ("return", "js")))
