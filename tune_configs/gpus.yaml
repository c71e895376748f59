# Each run trains BiCCGAN on two GPUs, a rank on each. With `gpus: 0.25`, four runs would share one.
#   rayca sweep tune_configs/gpus.yaml --address auto --out /mnt/shared/gpus
task: cartpole-windy-hd
settings: {method: acamda, learner: none, gpus: 2}
grid:
  steps: [6000, 60000]
seeds: {first: 1000, count: 4}
