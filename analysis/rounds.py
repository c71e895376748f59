"""The policy from a trial whose second half was planned, against one from a random trial of the same size."""

from experiment import load, show

from rayca.report.tables import comparison_table, mean_table

study = load("rounds")
show(mean_table(study, "return"), comparison_table(study).query("metric == 'return'"))
