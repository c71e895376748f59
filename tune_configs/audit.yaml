# The default fit, from data alone, on problems of every kind: is its interval honest, and its advice right?
# Run it from a folder that holds the six public files under pomdp/; docs/results.md says where they come from.
metrics: [yardsticks, figures]
cases:
  # The papers' own tasks
  - &tiger {problem: "tiger, noisy_good", task: tiger, expert: noisy_good, log_episodes: 8192, trial_episodes: 32, test_episodes: 10000}
  - {<<: *tiger, problem: "tiger, random", expert: random}
  - {<<: *tiger, problem: "tiger, very_good", expert: very_good}
  - {<<: *tiger, problem: "tiger, very_bad", expert: very_bad}
  - {<<: *tiger, problem: gridworld, task: gridworld, expert: shortest_path}
  # Drawn afresh from each seed
  - &drawn {problem: random POMDP, task: "random-pomdp(seed=SEED)", expert: drawn, log_episodes: 2000, trial_episodes: 64, test_episodes: 20000}
  # Public files, with an expert who sees the state and acts at random three times in ten
  - &public {problem: "file: 4x3", task: pomdp/4x3.95.POMDP, expert: noisy_good, horizon: 20, log_episodes: 2000, trial_episodes: 64, test_episodes: 10000}
  - {<<: *public, problem: "file: cheese", task: pomdp/cheese.95.POMDP}
  - {<<: *public, problem: "file: hallway", task: pomdp/hallway.POMDP}
  - {<<: *public, problem: "file: paint", task: pomdp/paint.95.POMDP}
  - {<<: *public, problem: "file: shuttle", task: pomdp/shuttle.95.POMDP}
  - {<<: *public, problem: "file: tiger", task: pomdp/tiger.95.POMDP}
  # No action matters
  - &null {problem: "null: coin flips", task: no-effect, expert: leaning, log_episodes: 1000, trial_episodes: 50, test_episodes: 50000}
  - {<<: *null, problem: "null: confounded", task: "no-effect(rewards='confounded')"}
  - {<<: *null, problem: "null: rare", task: "no-effect(rewards='rare')"}
  - {<<: *null, problem: "null: skewed", task: "no-effect(rewards='skewed')"}
  - {<<: *null, problem: "null: offset", task: "no-effect(rewards='offset')"}
  - {<<: *null, problem: "null: tiny arm", task: "no-effect(rewards='confounded', tiny_arm=True)"}
  # The best policy is a little worse than today's practice
  - {<<: *null, problem: close call, task: close-call}
  - {<<: *null, problem: "one decision: close call", task: "close-call(horizon=1)", trial_episodes: 300}
  # Confounded episodes of many or continuous columns
  - &sepsis {problem: "sequence: sepsis", task: sepsis, expert: doctor, log_episodes: 5000, trial_episodes: 200, test_episodes: 10000}
  - {<<: *sepsis, problem: "sequence: ward", task: ward}
  - {<<: *sepsis, problem: "sequence: ICU-Sepsis", task: icu-sepsis, expert: clinicians, test_episodes: 20000}
  - &nudges {problem: "sequence: nudges", task: nudges, expert: coach, log_episodes: 2000, trial_episodes: 100, test_episodes: 50000}
  - {<<: *nudges, problem: "sequence: random", task: "random-sequence(seed=SEED)", expert: drawn}
  # One decision
  - {<<: *drawn, problem: "one decision: random", task: "random-decision(seed=SEED)", log_episodes: 5000, trial_episodes: 200}
  - &door {problem: "one decision: door, perfect_good", task: door, expert: perfect_good, log_episodes: 512, trial_episodes: 64}
  - {<<: *door, problem: "one decision: door, perfect_bad", expert: perfect_bad}
  - {<<: *null, problem: "one decision: null, rare", task: "no-effect(rewards='rare', horizon=1)", trial_episodes: 300}
  - {<<: *null, problem: "one decision: null, tiny arm", task: "no-effect(rewards='skewed', horizon=1, tiny_arm=True)", trial_episodes: 300}
  # Control, from random actions
  - {problem: "control: random plant", task: "random-plant(seed=SEED)"}
  - {problem: "control: inventory", task: inventory}
  - {problem: "control: CartPole, noisy", task: cartpole-noisy-hd}
  - {problem: "control: CartPole, windy", task: cartpole-windy-hd}
  - {problem: "control: CartPole, no velocities", task: cartpole-blind}
  - {problem: "control: Pendulum-v1", task: pendulum, test_episodes: 300}
  - {problem: "control: Pendulum, three sites", task: pendulum-sites}
  # Control, from the log of a narrow controller
  - {problem: "control: Pendulum-v1, narrow log", task: pendulum, expert: steady, unconfounded: true, log_episodes: 50, test_episodes: 300}
  - {problem: "control: DMSD", task: dmsd, expert: steady, unconfounded: true, log_episodes: 100}
  - {problem: "control: random process", task: "random-process(seed=SEED)", expert: steady, unconfounded: true, log_episodes: 100}
seeds: {first: 3000, count: 20}
