# The same on the gridworld, whose expert walks round the wall by the shortest path.
extends: tiger.yaml
task: gridworld
settings: {expert: shortest_path}
