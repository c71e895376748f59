"""Zero-shot, few-shot and warm start in a domain far from the data."""

from experiment import load, show

steps = ["target_samples", "training_samples_to_goal", "scratch_samples", "scratch_training_samples_to_goal"]
runs = load("transfer").rows.groupby(["domain", "method"])
show(runs["return"].agg(["mean", "min", "max"]).join(runs[steps].mean()).reset_index())
