# The sequence family and its baselines, each from a log of 5,000 episodes and a trial of 200.
metrics: [yardsticks]
cases:
  - &sepsis {problem: "sequence: sepsis", task: sepsis, expert: doctor, log_episodes: 5000, trial_episodes: 200, test_episodes: 10000}
  - &ward {<<: *sepsis, problem: "sequence: ward", task: ward}
  - {<<: *ward, problem: "sequence: ward, unseen site", domain: new}
  - {<<: *sepsis, problem: "sequence: ICU-Sepsis", task: icu-sepsis, expert: clinicians, test_episodes: 20000}
grid:
  method: [sequence, no-obs, naive]
seeds: {first: 1000, count: 20}
