# The same on the gridworld, whose expert walks round the wall by the shortest path. The authors' code trains on
# episodes of 50 steps, and tests on 20.
extends: tiger.yaml
task: gridworld
settings: {expert: shortest_path, episode_steps: 50}
