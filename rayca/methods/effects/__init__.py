"""One decision with covariates, or a few: regressions choose the policy, and the cross-fitted trial values it."""
