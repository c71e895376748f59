# Fits whose next trial analysis/next_trial.py plans, runs and assesses.
keep: true
cases:
  - {problem: "sequence: sepsis", task: sepsis, expert: doctor, log_episodes: 5000, trial_episodes: 200, test_episodes: 10000}
  - &tiger {problem: "tiger, very_good", task: tiger, expert: very_good, log_episodes: 8192, trial_episodes: 32, test_episodes: 10000}
  - {<<: *tiger, problem: "tiger, a wrong model", preset: single, trial_episodes: 4}
  - {problem: "one decision: random", task: "random-decision(seed=SEED)", expert: drawn, log_episodes: 5000, trial_episodes: 200, test_episodes: 100000}
  - {problem: "control: Pendulum-v1", task: pendulum, test_episodes: 300}
seeds: {first: 1000, count: 20}
