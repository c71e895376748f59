"""The default fit against one plain fit, and how often its intervals hold the true return."""

from experiment import load, show

from rayca.report.tables import comparison_table, mean_table

study = load("default")
show(mean_table(study, "return"), mean_table(study, "imagined_return"))
show(comparison_table(study).query("metric == 'return'"), study.rows.groupby("task")["covered"].mean().reset_index())
