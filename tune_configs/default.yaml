# The default fit against one plain fit: its returns, and how often its intervals hold the true one.
settings: {method: augmented, log_episodes: 8192}
grid:
  preset: [null, single]
cases:
  - {task: tiger, expert: noisy_good, trial_episodes: [4, 32, 128]}
  - {task: tiger, expert: [very_good, very_bad, random], trial_episodes: [4, 32]}
  - {task: gridworld, expert: shortest_path, trial_episodes: [4, 8, 32, 128]}
compare: [preset]
seeds: {first: 1000, count: 20}
