# A sweep over ways into a new domain, one so far out that the zero-shot policy fails: a pole of half-length 0.08.
task: cartpole-noisy-hd
settings: {method: acamda-flow, ensemble: 0}
cases:
  - {domain: [source, remote]}
  - {domain: remote, transfer: [few-shot, warm-start]}
compare: [transfer]
seeds: {first: 1000, count: 10}
