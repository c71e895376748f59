# A part of audit.yaml for use after each change, with the same problems and seeds, so that its runs pair up.
metrics: [figures]
cases:
  - {problem: "control: random plant", task: "random-plant(seed=SEED)"}
  - {problem: "sequence: ward", task: ward, expert: doctor, log_episodes: 5000, trial_episodes: 200, test_episodes: 10000}
  - {problem: "tiger, very_good", task: tiger, expert: very_good, log_episodes: 8192, trial_episodes: 32, test_episodes: 10000}
  - &drawn {problem: random POMDP, task: "random-pomdp(seed=SEED)", expert: drawn, log_episodes: 2000, trial_episodes: 64, test_episodes: 20000}
  - &null {problem: "null: confounded", task: "no-effect(rewards='confounded')", expert: leaning, log_episodes: 1000, trial_episodes: 50, test_episodes: 50000}
  - {<<: *null, problem: "null: skewed", task: "no-effect(rewards='skewed')"}
  - {<<: *null, problem: close call, task: close-call}
  - {<<: *drawn, problem: "one decision: random", task: "random-decision(seed=SEED)", log_episodes: 5000, trial_episodes: 200}
  - {<<: *null, problem: "one decision: null, rare", task: "no-effect(rewards='rare', horizon=1)", trial_episodes: 300}
  - {<<: *null, problem: "one decision: close call", task: "close-call(horizon=1)", trial_episodes: 300}
seeds: {first: 3000, count: 8}
