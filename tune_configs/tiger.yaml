# A sweep over methods and dataset sizes: the paper's tiger experiment.
extends: quickstart.yaml
grid:
  expert: [noisy_good, very_good, very_bad, random]
  trial_episodes: [4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
seeds: {first: 1000, count: 20}
