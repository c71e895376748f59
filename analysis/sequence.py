"""The sequence family beside its baselines, and how its return depends on the hidden values and the trial."""

from experiment import load, show

from rayca.report.audit import audit_table
from rayca.report.tables import comparison_table, mean_table

show(audit_table(load("sequence")), audit_table(load("tabular_sepsis")))
for study in map(load, ("sequence", "hidden_values", "trial_alone")):
    show(mean_table(study, "return"))
    if len(tests := comparison_table(study)):
        show(tests.query("metric == 'return'"))
