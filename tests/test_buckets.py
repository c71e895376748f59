"""Inputs and results in a bucket, on a real S3 server on loopback."""

import pandas as pd
import pytest

import rayca
from rayca.core import store
from rayca.experiment.results import read_rows
from tests.local_cluster import free_port
from tests.studies import POMDP
from tests.test_sweep import DOOR, counts


def stored_rows(folder):
    return read_rows(folder).drop(columns="cpu_seconds").sort_values("run_id", ignore_index=True)


@pytest.mark.parametrize("name", ["trial.csv", "a trial.parquet", "parts/"])
def test_what_collect_writes_to_a_bucket_is_read_back(bucket, name):
    rayca.collect("tiger", episodes=30, out=bucket.uri(name))
    assert rayca.read(bucket.uri(name)).fingerprint() == rayca.read(rayca.collect("tiger", episodes=30)).fingerprint()


def test_a_large_log_is_fitted_file_by_file_from_a_bucket_into_it(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("rayca.workflows.collect_files._FILE_STEPS", 1)
    options = {"trial": rayca.collect("tiger", episodes=8), "preset": "single", "states": 4, "sample_rows": 20_000}
    for log, out in ((bucket.uri("log/"), bucket.uri("fit")), (f"{tmp_path}/log/", tmp_path / "fit")):
        rayca.collect("tiger", episodes=2100, expert="noisy_good", out=log)
        rayca.fit(log, out=out, updates=20, **options)
    assert rayca.load(bucket.uri("fit")).summary == rayca.load(tmp_path / "fit").summary
    assert "All 2,100 were checked and counted" in rayca.load(bucket.uri("fit")).summary["warnings"][-1]
    store.write_atomically(bucket.uri("one.pomdp"), POMDP.encode())
    assert rayca.solve(bucket.uri("one.pomdp"))["value"] == pytest.approx(2, abs=1e-3)


def test_a_sweep_into_a_bucket_resumes_reports_and_compacts(bucket, tmp_path):
    out = bucket.uri("sweeps/door")
    assert counts(rayca.sweep(DOOR, out, serial=True, seeds=1, keep=True)) == [3, 3, 0, 0]
    assert counts(rayca.sweep(DOOR, out, serial=True, seeds=2, keep=True)) == [6, 6, 0, 3]
    rayca.sweep(DOOR, tmp_path, serial=True, seeds=2)
    assert rayca.compact(out) == 6
    pd.testing.assert_frame_equal(stored_rows(out), stored_rows(tmp_path))
    result = rayca.write_report(out)
    assert result["comparisons"] == rayca.write_report(tmp_path)["comparisons"]
    assert store.read_bytes(bucket.uri("sweeps/door/report_files/tests.csv")).startswith(b"metric,")
    assert rayca.load(out, run=stored_rows(out)["run_id"][0]).session().act() in "AB"


def test_a_wrong_key_or_a_mistyped_bucket_is_refused_before_any_work(bucket, monkeypatch):
    monkeypatch.setattr("rayca.workflows.fit.solve", None)
    wrong_key = bucket.uri("fit").replace("//", "//made:wrong@")
    for out in (wrong_key, bucket.uri("fit", bucket="bucked")):
        with pytest.raises(rayca.InputError, match="cannot be written"):
            rayca.fit(trial=rayca.collect("door", episodes=4), out=out)
    with pytest.raises(rayca.InputError, match=r"absent\.csv"):
        rayca.read(bucket.uri("absent.csv"))


@pytest.mark.parametrize(
    ("trouble", "said"), [("absent", "no such file"), ("key", "ACCESS_DENIED"), ("network", "NETWORK_CONNECTION")]
)
def test_a_bucket_that_refuses_or_does_not_answer_is_not_taken_for_a_missing_file(bucket, trouble, said):
    def uri(name):
        return {
            "absent": bucket.uri(f"absent/{name}"),
            "key": bucket.uri(name).replace("//", "//made:wrong@"),
            "network": bucket.uri(name).replace(bucket.endpoint, f"127.0.0.1:{free_port()}"),
        }[trouble]

    ways = (store.read_bytes, "a.json"), (rayca.load, "policy.zip"), (rayca.read, "a.parquet")
    for opening, name in ways[: 1 if trouble == "network" else 3]:  # Arrow tries a dead address for six seconds
        with pytest.raises(rayca.InputError, match=said) as raised:
            opening(uri(name))
        assert ("no such file" in str(raised.value)) == (trouble == "absent")
