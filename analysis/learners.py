"""RLlib's PPO inside each kind of model, and the first paper's own fitter."""

from experiment import load, show

from rayca.report.tables import mean_table

show(mean_table(load("learners"), "return"))
