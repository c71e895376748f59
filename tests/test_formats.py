"""`tests/formats/` keeps a small file of every released format. They are never regenerated."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.core import store
from rayca.experiment.run import Run, run_config, run_keys

V1 = Path(__file__).parent / "formats" / "v1"


def test_a_version_1_latent_fit_opens_and_acts_as_it_did():
    fitted = rayca.load(V1 / "latent")
    for roar, actions in (("roar_left", ["listen", "open_right"]), ("roar_right", ["listen", "listen", "open_left"])):
        session = fitted.session()
        assert [session.act(roar, -1) for _ in actions] == actions
    assert fitted.model.action_values()[0] == pytest.approx(fitted.summary["actions"]["listen"]["estimate"])


@pytest.mark.parametrize("kind", ["structural", "adversarial"])
def test_a_version_1_structural_fit_opens_predicts_and_acts_as_it_did(kind):
    fitted = rayca.load(V1 / kind)
    scores = rayca.evaluate(fitted, "cartpole-windy-hd", domain="near", episodes=50)
    assert scores["return"] > 180
    assert scores["counterfactual_error"] < 0.15
    assert fitted.model.graph.edges == fitted.summary["edges"]


def test_version_1_merged_results_open_with_what_they_compare():
    assert rayca.compare(V1 / "merged")["baseline"].unique().tolist() == ["augmented, preset=single"]


def test_version_1_results_open_whole():
    tests = rayca.compare(V1 / "sweep")
    assert tests[["metric", "baseline", "n"]].to_numpy().tolist() == [["return", "naive", 2], ["js", "naive", 2]]


def test_a_policy_acts_in_a_new_process_without_ray_torch_or_numba():
    program = (
        f"import sys, rayca; print(rayca.load({str(V1 / 'latent' / 'policy.zip')!r}).session().act('roar_left'));"
        "print({'ray', 'torch', 'numba', 'rayca.tasks'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["listen", "set()"]


def test_saving_and_loading_changes_nothing(tmp_path):
    fitted = rayca.fit(trial=rayca.collect("tiger", episodes=8), states=4, updates=20, preset="single", out=tmp_path)
    loaded = rayca.load(tmp_path)
    assert loaded.summary == fitted.summary
    assert rayca.evaluate(loaded, "tiger", episodes=50) == rayca.evaluate(fitted, "tiger", episodes=50)


def altered(tmp_path, change, kind="latent"):
    with zipfile.ZipFile(V1 / kind / "policy.zip") as source, zipfile.ZipFile(tmp_path / "p.zip", "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return tmp_path / "p.zip"


def test_a_newer_format_is_refused(tmp_path):
    def newer(name, content):
        return json.dumps({**json.loads(content), "format_version": 99}) if name == "manifest.json" else content

    with pytest.raises(rayca.InputError, match="Upgrade rayca"):
        rayca.load(altered(tmp_path, newer))


def test_a_pickle_in_an_archive_is_not_opened(tmp_path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    with pytest.raises(rayca.InputError, match="damaged"):
        rayca.load(altered(tmp_path, lambda name, content: pickled.getvalue() if name == "0.npy" else content))


def test_an_archive_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(store, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(rayca.InputError, match="unpacks to"):
        rayca.load(V1 / "latent")


@given(st.sampled_from(["latent", "structural"]), st.data())
def test_a_damaged_manifest_is_refused_or_still_acts(tmp_path, kind, data):
    def damage(name, content):
        if name != "manifest.json":
            return content
        lines = content.split(b"\n")
        values = [at for at, line in enumerate(lines) if not line.rstrip(b",").endswith((b"{", b"[", b"}", b"]"))]
        at = data.draw(st.sampled_from(values))
        key, colon, _ = lines[at].rpartition(b": ")
        value = data.draw(st.sampled_from([b"null", b"-1", b'"0.npy"', b'"3.npy"', b'"Column"', b"[]"]))
        lines[at] = key + colon + value + b"," * lines[at].endswith(b",")
        return b"\n".join(lines)

    with suppress(rayca.InputError):
        session = rayca.load(altered(tmp_path, damage, kind)).session()
        assert None not in [session.act(None), session.act(None, 1)]


@given(st.floats(0, 0.999))
def test_a_file_cut_short_is_refused(tmp_path, share):
    content = (V1 / "latent" / "policy.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(content[: int(share * len(content))])
    with pytest.raises(rayca.InputError, match="cut short"):
        rayca.load(tmp_path / "cut.zip")


@pytest.mark.parametrize(("kind", "cure"), [("Future", "Upgrade rayca"), ("this:Rule", 'Import "this" first')])
def test_an_unknown_type_is_named_and_no_module_is_imported_for_it(tmp_path, kind, cure):
    file = altered(tmp_path, lambda name, content: content.replace(b'"AlphaVectors"', f'"{kind}"'.encode()))
    with pytest.raises(rayca.InputError, match=f'holds a "{kind}".*\n{cure}'):
        rayca.load(file)
    assert "this" not in sys.modules


@pytest.mark.parametrize("kind", ["latent", "structural", "adversarial"])
def test_a_version_1_summary_has_typed_findings_with_all_its_keys(kind):
    fitted = rayca.load(V1 / kind)
    assert fitted.findings.to_json() == fitted.summary
    assert fitted.findings.policy.estimate == fitted.summary["policy"]["estimate"]


def test_a_sweep_into_a_version_1_folder_keeps_its_rows_and_gives_them_the_new_columns(tmp_path):
    shutil.copytree(V1 / "sweep", tmp_path / "out")
    before = pd.read_parquet(tmp_path / "out" / "results").set_index("run_id")
    rayca.sweep({"task": "door", "settings": {"trial_episodes": 5}}, tmp_path / "out", serial=True)
    after = pd.read_parquet(tmp_path / "out" / "results").set_index("run_id")
    pd.testing.assert_frame_equal(after.loc[before.index, before.columns], before, check_dtype=False)
    assert (len(after), "curves" in after) == (len(before) + 1, True)


def test_a_stored_fit_of_one_decision_scores_as_it_did():
    scored = rayca.load(V1 / "effects").predict(pd.DataFrame({"obs_age": [30, 80], "obs_sex": ["f", None]}))
    assert scored["recommended"].tolist() == ["none", "drug"]
    assert scored["value_drug"].tolist() == pytest.approx([-1.0351, 1.7729], abs=1e-3)


def test_a_stored_controller_acts_and_its_model_steps_as_they_did():
    fitted, rng = rayca.load(V1 / "plant"), np.random.default_rng(0)
    session = fitted.session()
    assert [session.act([level, 0.5]) for level in (1, 0)] == pytest.approx([-0.865, -1.9679], abs=1e-3)
    assert fitted.model.step(fitted.model.reset(1, rng)[0], np.ones((1, 1)), rng).reward[0] == pytest.approx(
        -6.2722, abs=1e-3
    )


@pytest.mark.parametrize(
    ("kind", "seen", "action", "chance", "value"),
    [("sequence_plan", [0, -3, 1], "fluids", 0.9875, -8.523), ("effects_plan", 50, "none", 0.4773, 0.149)],
)
def test_a_stored_plan_draws_its_action_and_its_judges_value_a_rule_as_they_did(kind, seen, action, chance, value):
    fitted = rayca.load(V1 / kind)
    session = fitted.policy.session(seed=1)
    assert (session.act(seen), session.propensity) == (action, pytest.approx(chance, abs=1e-3))
    assert rayca.assess(fitted, policy="drug")["policy"]["estimate"] == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "analysis/results").iterdir()), ids=lambda path: path.name
)
def test_a_stored_run_has_the_id_that_its_settings_give(folder):
    rows = pq.read_table(folder / "results").to_pylist()
    for row in rows[:: 1 + len(rows) // 300]:
        config = run_config({key: row[key] for key in run_keys() if row.get(key) is not None})
        assert Run(config, row["data"], row["algorithm_version"], row.get("code")).id == row["run_id"]
