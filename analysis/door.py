"""In how many of each expert's 64 pairs of sizes augmented does better or worse than each baseline."""

from experiment import load, show

from rayca.report.tables import comparison_table

tests = comparison_table(load("door"))
show(tests.groupby(["metric", "baseline", "outcome", "expert"]).size().unstack(fill_value=0).reset_index())
