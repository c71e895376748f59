"""A Ray user's own Tuner and own RLlib algorithms."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rayca
from tests.test_formats import V1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "source", ["door", "random-decision", "tiger", "sepsis", "random-process", V1 / "effects", V1 / "plant"]
)
def test_an_environment_passes_gymnasiums_checker(source):
    check_env(rayca.make_env(source), skip_render_check=True)


def test_a_plug_in_and_its_neighbours_are_what_travels_to_a_cluster(tmp_path, monkeypatch):
    from rayca.core import importing

    for name, text in {"travelling": "import beside_it", "beside_it": "", "left_behind": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(importing, "_named", set())
    importing.import_module("json:loads", "method")
    assert importing.own_modules() == []
    importing.import_module("travelling:X", "method")
    assert importing.own_modules() == [str(tmp_path / name) for name in ("beside_it.py", "travelling.py")]


def test_a_checkpoint_is_opened_only_when_it_is_named_as_one(tmp_path):
    (tmp_path / "rllib_checkpoint.json").write_text("{}")
    with pytest.raises(rayca.InputError, match="write rllib: before it"):
        rayca.evaluate(tmp_path, "tiger")


def test_a_log_is_written_step_by_step_for_rllib(tmp_path):
    import pandas as pd

    log = rayca.collect("CartPole-v1", episodes=5)
    rayca.to_rllib(log, tmp_path / "steps.parquet")
    rows, episodes = pd.read_parquet(tmp_path / "steps.parquet"), rayca.read(log)
    np.testing.assert_allclose(np.stack(rows["new_obs"]), episodes.observations[episodes.row_of_step + 1], rtol=1e-6)
    assert rows.groupby("eps_id")["rewards"].sum().tolist() == episodes.returns.tolist()
    assert (rows["terminateds"].sum(), rows["truncateds"].sum()) == (5, 0)
