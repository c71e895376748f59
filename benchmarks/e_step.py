"""The E-step: beside hmmlearn and dynamax, on two threads, and as the data grows."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.measuring import Figures, allocated_megabytes, fastest, keep_to_one_core
from rayca.core.types import Episodes
from rayca.core.workers import Workers, using
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.passes import expected_counts
from rayca.simulation.rollout import rollout
from rayca.tabular.pomdp import Pomdp
from rayca.tasks.tables import true_pomdp

SYMBOLS = 8
EStep = Callable[[], tuple[float, np.ndarray]]


def problem(states: int, actions: int = 1, episodes: int = 1024, horizon: int = 50) -> tuple[Pomdp, Episodes]:
    """Return random dense tables and their episodes. With several actions, the episodes count as confounded."""
    rng = np.random.default_rng(1000)
    model = true_pomdp(
        actions=range(actions),
        observations=range(SYMBOLS),
        initial=rng.dirichlet(np.ones(states)),
        transition=rng.dirichlet(np.ones(states), (actions, states)),
        sensor=rng.dirichlet(np.ones(SYMBOLS), states).T,
        reward_on_arrival=np.zeros(states),
        horizon=horizon,
    )
    played = rollout(model, lambda state, *_: rng.integers(actions, size=(len(state), 1)), episodes, rng)
    return model, played.marked(confounded=actions > 1)


def ours(model: Pomdp, episodes: Episodes) -> EStep:
    corpus = Corpus.of(episodes, model.alphabet)

    def step() -> tuple[float, np.ndarray]:
        score, counts = expected_counts(model, corpus)
        return score, counts.transition[0]

    return step


def hmmlearn(model: Pomdp, episodes: Episodes) -> EStep:
    from hmmlearn.hmm import CategoricalHMM

    peer = CategoricalHMM(len(model.initial), n_features=SYMBOLS, implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model.initial, model.transition[0], model.emission[:SYMBOLS].T
    symbols = episodes.observations.astype(int)

    def step() -> tuple[float, np.ndarray]:
        counts, score = peer._do_estep(symbols, episodes.lengths + 1)
        return score, counts["trans"]

    return step


def dynamax(model: Pomdp, episodes: Episodes) -> EStep:
    import jax
    from dynamax.hidden_markov_model import CategoricalHMM

    peer = CategoricalHMM(len(model.initial), 1, SYMBOLS)
    tables = model.initial, model.transition[0], model.emission[:SYMBOLS].T[:, None]
    parameters, _ = peer.initialize(
        **dict(
            zip(("initial_probs", "transition_matrix", "emission_probs"), map(jax.numpy.asarray, tables), strict=True)
        )
    )
    symbols = jax.numpy.asarray(episodes.observations.astype(int).reshape(len(episodes), -1, 1))
    each = jax.vmap(peer.e_step, in_axes=(None, 0))
    summed = jax.jit(lambda *arguments: jax.tree.map(lambda values: values.sum(axis=0), each(*arguments)))

    def step() -> tuple[float, np.ndarray]:
        counts, score = jax.block_until_ready(summed(parameters, symbols))
        return float(score), np.asarray(counts[1])

    return step


def peers() -> Figures:
    keep_to_one_core()
    square = np.ones((1024, 1024), dtype=np.float32)
    rate = 2 * 1024**3 / fastest(partial(np.matmul, square, square.copy()), 20)[0]
    found: Figures = {"matrix_product_gflops": rate / 1e9}
    for states in (32, 128):
        model, episodes = problem(states)
        operations = 6 * states**2 * len(episodes.actions)
        seconds, (score, counts) = fastest(ours(model, episodes), 20)
        row = {"seconds": seconds, "share_of_matrix_rate": operations / seconds / rate}
        theirs = {}
        for peer in (hmmlearn, dynamax):
            theirs[peer.__name__], (their_score, their_counts) = fastest(peer(model, episodes), 6)
            np.testing.assert_allclose(their_score, score, rtol=1e-4)
            np.testing.assert_allclose(their_counts, counts, rtol=5e-3, atol=1e-3)
        three = fastest(ours(*problem(states, actions=3)), 20)[0]
        found[f"{states} states"] = row | {f"times_{name}": each / seconds for name, each in theirs.items()}
        # Neither peer has confounded actions, so these ratios are to their time on the easier problem.
        found[f"{states} states, three actions, confounded"] = {
            "seconds": three,
            "share_of_matrix_rate": operations / three / rate,
            **{f"times_{name}": each / three for name, each in theirs.items()},
        }
    return found


def threads() -> Figures:
    found = {}
    for states in (32, 128):
        step, seconds = ours(*problem(states, episodes=8192)), {1: np.inf, 2: np.inf}
        for count in [1, 2] * 4:  # in turns, since a shared machine's speed drifts
            with using(Workers(count)):
                seconds[count] = min(seconds[count], fastest(step, 512 // states, time.perf_counter)[0])
        found[f"speed_up_at_{states}_states"] = seconds[1] / seconds[2]
    return found


def growth() -> Figures:
    """Memory is the peak that holding the episodes as symbols and one pass over them allocate."""

    def cost(**size: int) -> np.ndarray:
        data = problem(32, actions=3, **size)
        return np.array([fastest(ours(*data))[0], allocated_megabytes(lambda: ours(*data)())])

    base = cost()
    larger = {"ten_times_the_episodes": cost(episodes=10_240), "ten_times_the_horizon": cost(horizon=500)}
    return {name: dict(zip(("time", "memory"), each / base, strict=True)) for name, each in larger.items()}
