# What `make demo` runs: how much does a confounded log help a small trial?
task: tiger
settings:
  expert: noisy_good # sees where the tiger is, which the log does not record
  log_episodes: 8192
  preset: single # one plain EM fit and its planner
grid:
  method: [augmented, no-obs, naive]
  trial_episodes: [4, 32, 256]
seeds: {first: 1000, count: 8}
