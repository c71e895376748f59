# Search for the weight of BiCCGAN's bias loss. Optuna proposes, and ASHA stops poor trials while they train.
task: cartpole-windy-hd
settings: {method: acamda, learner: none}
search:
  space:
    beta: {log_uniform: [0.01, 1000]}
  algorithm: optuna # or random
  scheduler: asha
  trials: 10
  seed: 0 # the data that the search sees; it selects on the part that training never does
seeds: {first: 1000, count: 6} # where the winner then meets the default
