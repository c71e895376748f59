"""The default fit's returns, intervals and advice on each problem, and over all of them."""

from experiment import load, show

from rayca.report.tables import audit_table

study = load("audit")
kinds = study.rows["problem"].str.extract("^(one decision|control|sequence)")[0]
runs = study.rows.assign(kind=kinds.fillna("latent"))
shares = {"runs": ("seed", "size"), "coverage": ("covered", "mean"), "wrongly": ("wrongly_adopted", "mean")}
shares |= {"real_gains": ("gain_adopted", "count"), "of_those_adopted": ("gain_adopted", "mean")}
show(
    audit_table(study), *(each.groupby("kind").agg(**shares).reset_index() for each in (runs, runs.assign(kind="all")))
)
