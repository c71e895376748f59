"""The default fit against one plain fit, and the coverage and width of its intervals."""

from experiment import load, show

from rayca.report.tables import mean_table

study = load("default")
runs = study.rows.dropna(subset="covered").eval("width = imagined_high - imagined_low")
cells = runs.groupby(["task", "expert", "trial_episodes"]).agg({"covered": "mean", "width": "median"})
show(mean_table(study, "return"), mean_table(study, "imagined_return"))
show(cells.reset_index(), runs.groupby("task")["covered"].mean().reset_index())
