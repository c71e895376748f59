"""Returns on tiger with six states."""

from experiment import load, show

from rayca.report.tables import mean_table

show(mean_table(load("departures"), "return", "trial_episodes"))
