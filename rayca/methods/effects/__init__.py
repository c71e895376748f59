"""One decision with covariates: regressions choose the policy, and the cross-fitted trial values it."""
