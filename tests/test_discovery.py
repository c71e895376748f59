import numpy as np
import pandas as pd
import pytest

import rayca
from rayca.tasks import make_task
from tests.systems import NONLINEAR_EDGES, nonlinear, pure_noise, simulate


def edges(table, **options):
    return {(cause, effect) for cause, effect in rayca.discover(table, **options).edges}


def chain(seed=0):
    def step(state, action, noise):
        return np.array([0.7 * state[0] + action, 0.8 * state[0]]) + 0.3 * noise

    return simulate(step, ["obs_a", "obs_b"], seed, episodes=20)


CHAIN = {("obs_a", "obs_a"), ("action", "obs_a"), ("obs_a", "obs_b")}


def test_the_graph_of_inventory_is_recovered_with_its_domain_and_four_actions():
    assert edges(rayca.collect("inventory", steps=8000)) == make_task("inventory").edges


def test_squares_and_products_are_found_though_they_correlate_with_nothing():
    table = nonlinear(0)
    assert abs(table["obs_a"].corr(table.groupby("episode")["obs_c"].shift(-1))) < 0.1
    assert edges(table) == NONLINEAR_EDGES


def test_pure_noise_has_no_edges():
    assert edges(pure_noise(0, episodes=10)) == set()


@pytest.mark.usefixtures("hurried")
def test_rescaling_and_reordering_columns_changes_nothing():
    plain = rayca.discover(chain())
    changed = rayca.discover(chain().assign(obs_b=lambda table: 1000 * table["obs_b"] + 5), obs="obs_b,obs_a")
    assert set(map(tuple, plain.edges)) == set(map(tuple, changed.edges)) == CHAIN
    np.testing.assert_allclose(changed.strength[::-1][:, [1, 0, 2]], plain.strength, atol=1e-3)
    # Of obs_b's variance, only the noise's 0.09 is left once obs_a is known.
    assert plain.strength[1, 0] == pytest.approx(1 - 0.09 / chain()["obs_b"].var(), abs=0.03)
    assert plain.stability[plain.adjacency].min() == 1


@pytest.mark.usefixtures("hurried")
def test_edges_can_be_forbidden_and_required():
    found = edges(chain(), forbid=["action:obs_a"], require="action:obs_b")
    assert ("action", "obs_a") not in found
    assert ("action", "obs_b") in found


@pytest.mark.usefixtures("hurried")
def test_a_delayed_cause_needs_lags():
    table = pure_noise(0, episodes=20)[["episode", "t", "obs_0", "action"]]
    table["obs_0"] += 3 * table.groupby("episode")["action"].shift(2).fillna(0)
    assert (edges(table), edges(table, lags=2)) == (set(), {("action", "obs_0")})


@pytest.mark.usefixtures("hurried")
def test_a_constant_column_gets_a_note_and_no_edges():
    graph = rayca.discover(chain().assign(obs_c=0.1))
    assert set(map(tuple, graph.edges)) == CHAIN
    assert graph.warnings == ('"obs_c" is constant, so it has no edges.',)
    assert np.isfinite(graph.strength).all()


@pytest.mark.usefixtures("hurried")
def test_a_slow_series_with_no_visible_effect_suggests_a_stride():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": range(2000), "obs": rng.normal(size=2000).cumsum(), "action": rng.normal(size=2000)})
    assert "--stride 5" in rayca.discover(table).warnings[0]


@pytest.mark.usefixtures("hurried")
def test_a_slow_cause_is_found_with_a_stride_that_fit_accepts():
    rng, heat, rows = np.random.default_rng(0), 0, []
    for time in range(240):
        power = (-1) ** (time // 120)
        rows.append((time, heat + 0.08 * rng.normal(), power))
        heat += 0.015 * power
    table = pd.DataFrame(rows, columns=["t", "obs", "action"])
    graph = rayca.discover(table)
    assert ["action", "obs"] in graph.edges
    assert "--stride 4" in graph.warnings[0]
    assert rayca.fit(trial=table, stride=4, updates=20).model.horizon == 60


def test_each_heater_of_a_real_plant_drives_its_own_temperature(public_data):
    heaters, sensors = ["Heater 1 (%)", "Heater 2 (%)"], ["Temperature 1 (degC)", "Temperature 2 (degC)"]
    found = edges(public_data / "tclab" / "two_heaters.txt", time="Time (sec)", action=heaters, obs=sensors, stride=5)
    assert set(zip(heaters, sensors, strict=True)) <= found


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (chain().head(60), {}, "need at least 50"),
        (chain().drop(columns=["episode", "t"]), {}, "--episode or --time"),
        (chain().assign(obs_c="on"), {}, '"obs_c": it holds labels'),
        (chain(), {"forbid": "obs_a:obs_x"}, "not CAUSE:EFFECT"),
        (chain(), {"forbid": "obs_a:obs_b", "require": "obs_a:obs_b"}, "both forbidden and required"),
        (chain(), {"stride": 100}, "need at least"),
        (chain(), {"device": "abacus"}, "cannot use the device"),
    ],
)
def test_what_cannot_be_searched_is_refused(table, options, message):
    with pytest.raises(rayca.InputError, match=message):
        rayca.discover(table, **options)
