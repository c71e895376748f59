# ACAMDA's Table 1, its graphs and its correlations. Policies are trained only in the learned model, and scored
# in the true task: in the source domains, and in two that were never seen.
cases:
  # The refits of an ensemble only give intervals, and the paper has none.
  - &several
    task: [cartpole-noisy-hd, cartpole-windy-hd, inventory]
    domain: [source, near, far]
    method: [acamda-flow, acamda, d-mlp, p-mlp, cogan, bicogan, v-dqn]
    ensemble: 0
  - {<<: *several, task: [cartpole-noisy-sd, cartpole-windy-sd], domain: source}
  # Counterfactuals alone. On var-scaled the action also scales the noise, so carrying a residual over is wrong.
  - {task: [var, var-scaled], method: [acamda-flow, acamda, d-mlp], domain: source, learner: none}
  - {task: [var, var-scaled], method: d-mlp, factual_residual: true, domain: source, learner: none}
compare: [factual_residual]
seeds: {first: 1000, count: 10}
