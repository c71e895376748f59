"""The effect of training in the real study: error, width and coverage against the size of the trial."""

from experiment import load, show

runs = load("wsc").rows.groupby(["trial_episodes", "method"])
rmse = runs["effect_error"].agg(lambda errors: (errors**2).mean() ** 0.5).rename("rmse")
show(runs[["effect_width", "covered", "mismatch"]].mean().join(rmse).reset_index())
