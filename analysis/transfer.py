"""Zero-shot, few-shot and warm start in a domain far from the data."""

from experiment import load, show

show(
    load("transfer")
    .rows.groupby(["domain", "method"])[["return", "target_samples", "scratch_samples"]]
    .mean()
    .reset_index()
)
