# The paper's hardest point on tiger: a log of 8,192 episodes and a trial of only 4.
extends: quickstart.yaml
grid:
  trial_episodes: [4]
seeds: {first: 1000, count: 20}
