# Why the baselines come later here than in the paper: tiger with no spare states, and the gridworld with the
# longer episodes that the authors' code trains on.
settings: {log_episodes: 8192, preset: single}
grid:
  method: [augmented, no-obs, naive]
cases:
  - {task: tiger, expert: noisy_good, states: 6, trial_episodes: [4, 8, 16, 32, 2048, 8192]}
  - {task: gridworld, expert: shortest_path, episode_steps: 50, trial_episodes: [32, 128, 512, 8192]}
seeds: {first: 1000, count: 20}
