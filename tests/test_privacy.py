"""What a fit stores holds no row of the user's data."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.core.synthetic import synthetic
from tests.studies import episodes, trial


def stored_numbers(folder):
    for file in folder.glob("*.zip"):
        with zipfile.ZipFile(file) as archive:
            yield np.array(re.findall(r"-?\d+\.\d+", archive.read("manifest.json").decode()), dtype=float)
            for member in (each for each in archive.namelist() if each.endswith(".npy")):
                yield np.load(io.BytesIO(archive.read(member))).ravel()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((600, 1), {}),
        ((100, 6), {"method": "sequence", "updates": 5, "states": 2}),
        ((100, 6), {"updates": 20, "method": "acamda-flow", "learner_steps": 1000, "ensemble": 2}),
        ((1, 600), {"updates": 20, "method": "acamda-flow", "learner": "none"}),
    ],
)
@pytest.mark.usefixtures("brief")
def test_of_the_users_measurements_only_a_few_extremes_are_stored(shape, options, tmp_path):
    rng = np.random.default_rng(1)
    rows = pd.concat([episodes(*shape), trial()], axis=1)
    rows = rows.assign(obs_income=rng.uniform(1e4, 9e4, 600), obs_limit=rng.normal(size=4).repeat(150))
    rayca.fit(trial=rows, out=tmp_path, **options)
    stored = np.concatenate(list(stored_numbers(tmp_path)))
    for name in ("obs_income", "reward"):
        inner = rows[name][rows[name].between(*rows[name].quantile([0.01, 0.99]))]
        assert list(inner[np.isclose(stored[:, None], inner, rtol=1e-12, atol=0).any(axis=0)]) == []
    assert np.isfinite(rayca.load(tmp_path).model.reset(5, rng)[1]).all()


@given(st.integers(0, 99), st.integers(1, 40))
def test_no_made_up_row_is_a_real_one_however_few_there_are(seed, count):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.normal(size=count), np.where(rng.random(count) < 0.7, np.nan, rng.random(count))])
    assert not np.isin(synthetic(rows, rng), rows[~np.isnan(rows)]).any()


def test_made_up_rows_keep_the_moments_the_shape_and_the_labels():
    rng = np.random.default_rng(0)
    angle = rng.uniform(-3, 3, 2000)
    rows = np.column_stack([np.cos(angle), np.sin(angle), angle > 0, rng.exponential(size=2000)])
    made = synthetic(rows, rng)
    np.testing.assert_allclose(made.mean(axis=0), rows.mean(axis=0), atol=0.03)
    np.testing.assert_allclose(np.cov(made.T), np.cov(rows.T), atol=0.08)
    assert np.median(np.abs(np.hypot(*made.T[:2]) - 1)) < 0.03
    assert (set(made[:, 2]), made[:, 3].min() >= 0) == ({0, 1}, True)
