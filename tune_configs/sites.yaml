# The default fit to pendulums under three gravities, at each of them and under a fourth that it has not seen.
task: pendulum-sites
settings: {ensemble: 0} # the refits only give intervals
cases:
  - {domain: a}
  - {domain: b}
  - {domain: c}
  - {domain: far}
  - {domain: far, transfer: few-shot, target_steps: 400}
seeds: {first: 1000, count: 10}
