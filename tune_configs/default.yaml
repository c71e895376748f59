# The default fit against one plain fit: its returns, and how often its intervals hold the true one.
settings:
  method: augmented
  log_episodes: 8192
  test_episodes: 10000 # so that the true return is known well enough to judge an interval by
grid:
  preset: [null, single]
cases:
  - {task: tiger, expert: noisy_good, trial_episodes: [4, 32, 128]}
  - {task: tiger, expert: [very_good, very_bad, random], trial_episodes: [4, 32]}
  - {task: gridworld, expert: shortest_path, trial_episodes: [4, 8, 32, 128]}
compare: [preset]
seeds: {first: 1000, count: 20}
