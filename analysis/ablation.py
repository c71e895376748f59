"""ACAMDA with each part switched off, in the source domains and both targets."""

from experiment import load, show

from rayca.report.tables import comparison_table, mean_table

study = load("ablation")
show(*(mean_table(study, metric, "domain") for metric in ("return", "mse")))
show(comparison_table(study).query("metric == 'return'")[["domain", "baseline", "p_holm", "outcome"]])
