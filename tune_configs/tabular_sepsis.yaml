# The latent model's tables on the sepsis data of sequence.yaml.
task: sepsis
settings: {method: augmented, expert: doctor, log_episodes: 5000, trial_episodes: 200, test_episodes: 10000}
seeds: {first: 1000, count: 6}
