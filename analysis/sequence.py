"""The sequence family beside its baselines, and how its return depends on the hidden values and the trial."""

from experiment import load, show

from rayca.report.tables import audit_table, comparison_table, mean_table

for study in map(load, ("sequence", "hidden_values")):
    show(mean_table(study, "return"), audit_table(study), comparison_table(study).query("metric == 'return'"))
