"""Small systems with known graphs, as a user's table."""

import numpy as np
import pandas as pd

NONLINEAR_EDGES = {
    *[("obs_a", "obs_a"), ("action", "obs_b"), ("obs_a", "obs_c"), ("obs_a", "obs_d"), ("obs_b", "obs_d")],
    *[("obs_e", "obs_e"), ("obs_b", "obs_e"), ("obs_a", "obs_f"), ("action", "obs_f"), ("obs_e", "obs_g")],
}


def simulate(step, names, seed, episodes=100, horizon=40):
    rng = np.random.default_rng(seed)
    state, rows = rng.normal(size=(len(names), episodes)), []
    for time in range(horizon):
        action = rng.uniform(-1, 1, episodes)
        rows.append(
            pd.DataFrame(
                {"episode": range(episodes), "t": time, **dict(zip(names, state, strict=True)), "action": action}
            )
        )
        state = step(state, action, rng.normal(size=state.shape))
    return pd.concat(rows, ignore_index=True)


def nonlinear(seed):
    """Squares, products and an absolute value, uncorrelated with their causes. Five variables have no self-edge."""

    def step(state, action, noise):
        a, b, _, _, e, _, _ = state
        means = [0.6 * a, 1.5 * action, a**2, a * b, 0.5 * e + np.cos(2 * b), 2 * a * action, 2 * np.abs(e - 0.2)]
        return np.array(means) + 0.6 * noise

    return simulate(step, [f"obs_{letter}" for letter in "abcdefg"], seed)


def pure_noise(seed, episodes=100):
    return simulate(lambda state, action, noise: noise, [f"obs_{number}" for number in range(5)], seed, episodes)
