# How large a trial must be on ward, with no log, to match the fit of sequence.yaml.
task: ward
settings: {method: sequence, test_episodes: 10000}
grid:
  trial_episodes: [800, 3200]
seeds: {first: 1000, count: 3}
