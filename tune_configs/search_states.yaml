# A random search over latent size, scored by the likelihood of held-out trial episodes.
task: tiger
settings: {expert: noisy_good, log_episodes: 8192, trial_episodes: 64, preset: single}
search:
  space:
    states: {log_uniform: [2, 64]}
  algorithm: random
  scheduler: asha
  trials: 12
seeds: {first: 1000, count: 8}
