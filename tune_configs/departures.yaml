# Why tiger's baselines come later here than in the paper: the same fits with no spare states.
task: tiger
settings: {expert: noisy_good, log_episodes: 8192, preset: single, states: 6}
grid:
  method: [augmented, no-obs, naive]
  trial_episodes: [4, 8, 16, 32, 2048, 8192]
seeds: {first: 1000, count: 20}
