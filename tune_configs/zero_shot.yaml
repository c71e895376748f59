# Policies trained only in the learned model, scored in the source domains and in two that were never seen.
grid:
  method: [acamda-flow, acamda]
  task: [cartpole-noisy-hd, cartpole-windy-hd, inventory]
  domain: [source, near, far]
seeds: {first: 1000, count: 10}
