# How many hidden values the sequence model needs, and how large a trial.
task: ward
settings: {method: sequence, expert: doctor, log_episodes: 1000, test_episodes: 4000}
grid:
  states: [1, 2, 4]
  trial_episodes: [25, 200]
compare: [states]
seeds: {first: 1000, count: 7}
