# The same for the strength of the group lasso. A graph is judged by how well the mechanisms on it predict.
task: var
settings: {method: acamda-flow, learner: none}
search:
  space:
    lasso_strength: {log_uniform: [0.0003, 3]}
  algorithm: optuna
  scheduler: asha
  trials: 10
seeds: {first: 1000, count: 6}
