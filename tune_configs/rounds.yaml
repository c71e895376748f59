# One budget of trial episodes: half of it planned by the fit to the first half, or all of it random.
settings: {rounds: 2}
cases:
  - {problem: one decision, task: "random-decision(seed=SEED)", expert: drawn, log_episodes: 5000, trial_episodes: 400, test_episodes: 100000}
  - {problem: "tiger, very_good", task: tiger, expert: very_good, log_episodes: 8192, trial_episodes: 8, test_episodes: 10000}
  - {problem: sepsis, task: sepsis, expert: doctor, log_episodes: 5000, trial_episodes: 400, test_episodes: 10000}
  - {problem: Pendulum, task: pendulum, trial_episodes: 20, test_episodes: 300}
grid:
  design: [planned, random]
compare: [design]
seeds: {first: 1000, count: 20}
