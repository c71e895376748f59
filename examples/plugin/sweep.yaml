# A method, a learner, a metric and a task from tanks.py, beside a built-in method.
#   rayca sweep sweep.yaml --out runs && rayca report runs
task: "tanks:two_sites(noise=0.03)"
settings:
  learner: tanks:CrossEntropy
  trial_episodes: 20
  linear_ridge: 0.01 # the plug-in's own key
  updates: 300 # and two of the built-in's
  ensemble: 0
grid:
  method: [tanks:Linear, acamda-flow]
  domain: [north, south]
metrics: [tanks:Switching]
keep: true
seeds: {first: 1000, count: 8}
