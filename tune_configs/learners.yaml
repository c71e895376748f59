# RLlib's PPO inside each kind of model, and the first paper's own fitter and actor-critic.
settings:
  env_runners: 0 # remote samplers for each run; none suits a small machine
cases:
  - {task: cartpole-noisy-hd, method: acamda-flow, learner: rllib-ppo, domain: [source, near]}
  - &tiger {task: tiger, method: augmented, expert: noisy_good, log_episodes: 8192, trial_episodes: 32, preset: paper}
  - {<<: *tiger, preset: single, learner: rllib-ppo}
seeds: {first: 1000, count: 10}
