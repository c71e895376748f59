# A sweep over latent size on your own files, scored by the likelihood of held-out trial episodes.
#   rayca sweep tune_configs/own_data.yaml --out runs/sizes \
#     --set data.log=LOG.csv --set data.trial=TRIAL.csv --set data.action=COLUMN --set data.reward=COLUMN
data:
  log: log.csv
  trial: trial.csv
  # Any column flag can stand here, such as: obs: [age, pretest]
settings:
  preset: single
  holdout: 0.25 # the share of the trial that each seed keeps back
grid:
  method: [augmented, no-obs, naive]
  states: [2, 4, 8, 32]
seeds: {first: 1000, count: 8}
