"""The default fit to pendulums under three gravities: its return under each, and under a fourth."""

from experiment import load, show

runs = load("sites").rows.fillna({"transfer": "zero-shot"}).groupby(["domain", "transfer"])
show(runs["return"].agg(["mean", "min"]).reset_index())
