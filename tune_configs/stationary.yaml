# The same for the two CartPoles that have one domain.
grid:
  method: [acamda-flow, acamda]
  task: [cartpole-noisy-sd, cartpole-windy-sd]
seeds: {first: 1000, count: 10}
