# Real data with a known truth: 2,200 adults said which training they preferred, and were then randomised.
# Each seed cuts a trial and a confounded log out of them. docs/results.md says where the file comes from.
#   rayca sweep tune_configs/wsc.yaml --out runs/wsc --set data.trial=everyone.csv
data: {trial: everyone.csv, obs: preferred, action: training, reward: passed}
settings: {preference: preferred}
grid:
  trial_episodes: [20, 50, 200]
  method: [effects, augmented, no-obs, naive]
seeds: {first: 1000, count: 300}
