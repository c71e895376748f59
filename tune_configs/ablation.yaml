# ACAMDA with each of its four parts switched off in turn, in the source domains and both targets.
task: cartpole-noisy-hd
settings: {ensemble: 0} # the refits only give intervals
grid:
  domain: [source, near, far]
cases:
  - {method: acamda}
  - {method: add-bfl} # no graph
  - {method: add-causal} # no bias loss
  - {method: bicogan} # neither, and none of our repairs
  - {method: acamda, augment_ratio: 0} # no counterfactuals in the replay buffer
  - {method: acamda, use_domain: false} # no domain embedding
compare: [augment_ratio, use_domain]
seeds: {first: 1000, count: 10}
