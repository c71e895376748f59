"""Table 1 of ACAMDA, the recovered graphs, and the counterfactuals."""

from experiment import load, show

from rayca.report.tables import comparison_table, mean_table

study = load("acamda")
show(*(mean_table(study, metric) for metric in ("return", "success")))
in_source = load("acamda", "domain == 'source'")
show(
    *(
        mean_table(in_source, metric)
        for metric in ("samples", "training_samples_to_goal", "shd", "counterfactual_error", "spread", "pcc")
    )
)
tests = comparison_table(load("acamda", "method != 'acamda-flow'")).query("metric == 'return'")
show(tests.pivot(index=["task", "domain"], columns="baseline", values="outcome").reset_index())
