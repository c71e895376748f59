"""Each search's winner beside the default, on fresh seeds."""

from experiment import load, show

from rayca.report.tables import mean_table

for name in ("search_beta", "search_lasso"):
    show(*(mean_table(load(name), metric) for metric in ("shd", "mse", "counterfactual_error", "spread")))
