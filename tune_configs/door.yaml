# One decision: six experts, and every pair of log and trial sizes.
task: door
settings: {preset: single}
grid:
  expert: [noisy_good, perfect_good, perfect_bad, random, strong_good_bias, strong_bad_bias]
  log_episodes: &sizes [4, 8, 16, 32, 64, 128, 256, 512]
  trial_episodes: *sizes
  method: [augmented, no-obs, naive]
seeds: {first: 1000, count: 20}
