# How close are counterfactuals to the true ones? On var-scaled, the action also scales the noise.
settings: {learner: none}
grid:
  task: [var, var-scaled]
  method: [acamda-flow, acamda]
seeds: {first: 1000, count: 10}
