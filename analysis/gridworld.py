"""Return and divergence on the gridworld against the size of the trial."""

from experiment import load, show

from rayca.report.tables import mean_table

study = load("gridworld")
show(*(mean_table(study, metric, "trial_episodes") for metric in ("return", "js")))
