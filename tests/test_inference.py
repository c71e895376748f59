from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayca.core.types import UNSEEN, Column
from rayca.methods.latent.model import adam
from rayca.methods.latent.model.corpus import Corpus
from rayca.methods.latent.model.passes import expected_counts
from rayca.policies.point_based import plan
from rayca.policies.policy import Actor
from rayca.simulation.rollout import rollout
from rayca.tabular.alphabet import find_levels
from tests import enumeration
from tests.enumeration import at_random, each, paths, ragged_episodes, random_pomdp

seeds = st.integers(0, 999)
models = st.builds(random_pomdp, seeds, st.integers(1, 3), st.integers(0, 4), st.booleans())


@given(models, seeds)
def test_likelihood_equals_the_sum_over_all_latent_paths(model, seed):
    episodes = ragged_episodes(model, seed)
    listed = np.log([sum(chance for _, chance in paths(model, episode)) for episode in each(episodes)])
    assert model.log_likelihood(episodes) == pytest.approx(listed)
    assert expected_counts(model, Corpus.of(episodes, model.alphabet))[0] == pytest.approx(listed.sum(), rel=1e-5)
    assert adam.log_likelihood(model, Corpus.of(episodes, model.alphabet)) == pytest.approx(listed.sum(), rel=1e-5)


@given(models, seeds)
def test_one_row_is_filtered_as_it_is_in_a_batch(model, seed):
    rng = np.random.default_rng(seed)
    state, first = model.reset(8, rng)
    action = rng.choice(model.alphabet.actions, 8)
    _, seen, reward, *_ = model.step(state, action, rng)
    seen, reward = (np.where(rng.random(each.shape) < 0.3, np.nan, each) for each in (seen, reward))
    seen[0] = UNSEEN
    together = model.update(model.start(first), action, seen, reward)
    for row in np.arange(8)[:, None]:
        alone = model.update(model.start(first[row]), action[row], seen[row], reward[row])
        np.testing.assert_allclose(alone, together[row])


@given(models, seeds)
def test_expected_counts_equal_the_posterior_over_all_latent_paths(model, seed):
    episodes = ragged_episodes(model, seed)
    _, counts = expected_counts(model, Corpus.of(episodes, model.alphabet))
    for ours, listed in zip(counts, enumeration.counts_by_enumeration(model, episodes), strict=True):
        np.testing.assert_allclose(ours, listed, rtol=1e-4, atol=1e-6)


@given(seeds, st.integers(0, 2))
def test_the_belief_is_the_posterior_of_the_last_state_under_intervention(seed, columns):
    model = random_pomdp(seed, columns=columns)
    episode = rollout(model, at_random, 1, np.random.default_rng(seed))
    belief = model.start(episode.observations[:1])
    for time in range(3):
        step = slice(time, time + 1)
        belief = model.update(belief, episode.actions[step], episode.observations[1:][step], episode.rewards[step])
    last, chances = zip(*((path[-1], chance) for path, chance in paths(model, episode)), strict=True)
    assert belief[0] == pytest.approx(np.bincount(last, chances) / sum(chances))


@pytest.mark.parametrize(("states", "columns", "count", "horizon"), [(37, 1, 300, 9), (16, 60, 5, 4), (5, 1, 2, 3000)])
def test_the_kernel_agrees_with_numpy_across_chunks_wide_rows_and_long_episodes(states, columns, count, horizon):
    model = random_pomdp(0, states, columns, horizon=horizon)
    episodes = rollout(model, at_random, count, np.random.default_rng(0)).marked(confounded=True)
    total, counts = expected_counts(model, Corpus.of(episodes, model.alphabet))
    assert total == pytest.approx(model.log_likelihood(episodes).sum(), rel=1e-5)
    assert counts.transition.sum() == pytest.approx(count * horizon, rel=1e-3)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_planner_reaches_the_value_of_a_full_search(seed, terminates):
    model = random_pomdp(seed, terminates=terminates)
    best = sum(enumeration.optimal_value(model, model.initial * model.emission[seen], 3) for seen in range(2))
    rule = (policy := plan(model, np.random.default_rng(0))).rule
    promised = (model.initial * model.emission[:2] @ rule.vectors[rule.bounds[2] :].T).max(axis=1).sum()
    assert promised == pytest.approx(best, abs=2e-3)
    assert rollout(model, Actor(policy), 50_000, np.random.default_rng(0)).returns.mean() == pytest.approx(
        best, abs=0.08
    )


def test_a_plan_over_sampled_symbols_keeps_its_promise():
    model = random_pomdp(1, states=4, columns=9, horizon=5)
    policy, rng = plan(model, np.random.default_rng(0)), np.random.default_rng(1)
    promised = (model.start(model.reset(5000, rng)[1]) @ policy.rule.vectors[policy.rule.bounds[4] :].T).max(axis=1)
    earned = rollout(model, Actor(policy), 20_000, rng).returns.mean()
    assert earned == pytest.approx(promised.mean(), abs=0.3)
    assert earned > model.action_values().max()


def test_the_value_of_a_fixed_action_stops_at_termination():
    model = random_pomdp(0, states=1, columns=0, terminates=True, horizon=200)
    model = replace(model, emission=np.array([[0, 0, 1, 0.75, 0.25]]).T)
    assert model.action_values() == pytest.approx(5 / 0.25)


@given(seeds)
def test_binning_keeps_the_mean_and_nearly_all_the_variance(seed):
    values = np.random.default_rng(seed).exponential(100, 2000)
    levels = find_levels(Column("reward"), values, 12)
    binned = levels.values[levels.nearest(values)]
    assert binned.mean() == pytest.approx(values.mean(), rel=1e-3)
    assert binned.var() > 0.96 * values.var()
