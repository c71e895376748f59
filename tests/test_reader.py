import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayca
from rayca.data.columns import Columns
from rayca.data.reader import read
from rayca.data.writer import to_frame, write_table
from tests.enumeration import ragged_episodes, random_pomdp

CLEAN = """episode,t,obs_level,obs_mood,action,reward,terminated
1,0,0.5,calm,wait,1.5,false
1,1,1.25,tense,treat,-2,true
1,2,2,calm,,,
2,0,3,calm,treat,0,false
"""


def frame():
    return pd.read_csv(io.StringIO(CLEAN))


@pytest.fixture
def reading(tmp_path):
    def read_content(content, **columns):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rayca.read(path, **columns)

    return read_content


def as_xlsx(table):
    buffer = io.BytesIO()
    table.to_excel(buffer, index=False, startrow=2)
    return buffer.getvalue()


HEADER, *ROWS = CLEAN.splitlines()
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", ", "),
    "a stray space": CLEAN.replace("3,calm", "3,calm "),
    "upper-case header": "\n".join([HEADER.upper(), *ROWS]),
    "blank rows": "\n\n".join([HEADER, ",,,,,,", *ROWS]),
    "title": "Ward 3, spring\n\n" + CLEAN,
    "extra column": "\n".join(line + ",note" for line in [HEADER, *ROWS]),
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "short last row": CLEAN.replace(",,,", ""),
    "NA in the last row": CLEAN.replace(",,,", ",NA,NA,NA"),
    "shuffled": "\n".join([HEADER, *(ROWS[at] for at in (2, 3, 0, 1))]),
    "timestamps": re.sub(r"(?m)^(\d),(\d)", r"\1,2024-01-0\1T1\2:00:00", CLEAN),
    "yes and no": CLEAN.replace("true", "YES").replace("false", "0"),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": frame().to_parquet(),
    "json lines": frame().to_json(orient="records", lines=True),
    "xlsx": as_xlsx(frame()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_clean_result(reading, form):
    episodes = reading(FORMS[form])
    np.testing.assert_array_equal(episodes.observations, [[0.5, 0], [1.25, 1], [2, 0], [3, 0], [np.nan, np.nan]])
    assert [column.labels for column in episodes.schema.observations] == [None, ("calm", "tense")]
    assert [episodes.schema.actions[0].decode(code) for code in episodes.actions[:, 0]] == ["wait", "treat", "treat"]
    assert list(episodes.rewards) == [1.5, -2, 0]
    assert (list(episodes.lengths), list(episodes.terminated)) == ([2, 1], [True, False])
    assert ['"note" is not used' in each for each in episodes.warnings] == [True] * (form == "extra column")


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", {}, "log.csv: the file is empty"),
        (HEADER, {}, "no rows under the header"),
        (CLEAN, {"reward": "rewrd"}, 'Did you mean "reward"'),
        (CLEAN.replace("action", "choice"), {}, "Name one with --action"),
        (CLEAN.replace("-2", "n/a"), {}, 'log.csv, row 3, column "reward": "n/a" is not a number'),
        ("Title\n\n" + CLEAN.replace("-2", ""), {}, 'row 5, column "reward": the empty cell is not a number'),
        (CLEAN.replace("-2", "inf"), {}, 'row 3, column "reward": "inf" is not a finite'),
        (CLEAN.replace("-2", '"1,234"'), {}, "thousands separators"),
        (FORMS["decimal commas"].replace("-2", "1.234"), {}, 'row 3, column "reward": "1.234"'),
        (CLEAN.replace("1,1,", "1,0,"), {}, 'row 3, column "t": row 2 has the same episode and time'),
        (CLEAN.replace("calm,,,", "calm,wait,1,"), {}, 'row 4, column "action": .* after the episode terminated'),
        (CLEAN.replace("wait,1.5", ","), {}, 'row 2, column "action"'),
        (CLEAN.replace("wait,1.5", ",1.5"), {}, 'row 2, column "action": the empty cell'),
        (CLEAN.replace("3,calm", "3,Calm"), {}, 'row 5, column "obs_mood": "Calm" differs'),
        (CLEAN.replace("true", "maybe"), {}, 'row 3, column "terminated"'),
        (CLEAN.replace("1,1,", "1,01/02/2024,"), {}, 'row 3, column "t"'),
        (CLEAN.replace("2,0,3", ",0,3"), {}, 'row 5, column "episode"'),
        (CLEAN.replace("tense", "very,tense"), {}, "row 3: it has 8 cells"),
        (CLEAN.replace("wait", "wait,now"), {}, "row 2: it has 8 cells"),
        (CLEAN.replace("obs_mood", "reward"), {}, '2 columns are called "reward"'),
        (CLEAN, {"obs": "reward", "reward": "reward"}, "named twice"),
        (CLEAN.replace("calm", "très").encode("cp1252"), {}, "--encoding"),
        (FORMS["parquet"][:-30], {}, "cannot be read"),
        ("obs,action\n" + "".join(f"{at},a\n" for at in range(99)), {}, "identifier"),
    ],
)
def test_a_fault_is_named_with_its_place(reading, content, columns, message):
    with pytest.raises(rayca.InputError, match=message):
        reading(content, **columns)


def test_a_word_far_down_a_large_file_leaves_its_numbers_as_written(reading):
    rows = [f"{at % 900 + 1},{at % 7}25;a" for at in range(600_000)]
    episodes = reading("\n".join(["obs;action", "0,5;a", *rows, "NA;a"]))
    assert episodes.observations[2::2][[0, 1, -2], 0].tolist() == [1.025, 2.125, 600.125]


def test_another_encoding_is_read_when_named(reading):
    episodes = reading(CLEAN.replace("calm", "très").encode("cp1252"), encoding="cp1252")
    assert episodes.schema.observations[1].labels == ("tense", "très")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["3", "0", "2"], (0, 2, 3)),
        (["007", "7"], (7, "007")),
        (["None", "null", "x"], ("None", "null", "x")),
        (["5", "none"], (5, "none")),
    ],
)
def test_action_labels_come_back_as_written(reading, cells, labels):
    assert reading("action,reward\n" + "".join(f"{cell},1\n" for cell in cells)).schema.actions[0].labels == labels


def test_the_kind_of_an_action_can_be_overridden(reading):
    assert reading("action,reward\n1,0\n2,0\n", action_kind="continuous").schema.actions[0].labels is None


def test_episodes_are_keyed_by_domain_and_episode(reading):
    episodes = reading("domain,episode,action\na,1.1,x\nb,1.1,x\na,1.10,x\na,1.1,y\n")
    assert (list(episodes.lengths), list(episodes.domains)) == ([2, 1, 1], [0, 0, 1])


def read_pair(log, trial):
    frames = (pd.DataFrame({"action": actions, "reward": 1}) for actions in (log, trial))
    return read(*frames, Columns()).episodes


def test_a_number_is_one_action_however_it_is_written():
    episodes = read_pair([1.0, 2.0], ["2", "1"])
    assert (episodes.schema.actions[0].labels, list(episodes.actions[:, 0])) == ((1, 2), [0, 1, 1, 0])
    assert list(episodes.confounded) == [True, True, False, False]


@pytest.mark.parametrize("other", ["Math", "math "])
def test_labels_that_differ_between_files_by_case_or_spaces_are_refused(other):
    with pytest.raises(rayca.InputError, match=f'the trial, row 1, column "action": "{other}" differs .* "math"'):
        read_pair(["math", "art"], ["art", other])


@given(st.integers(0, 999), st.integers(0, 2), st.sampled_from(["csv", "parquet"]))
def test_writing_then_reading_in_any_row_order_changes_nothing(tmp_path_factory, seed, columns, suffix):
    written = to_frame(ragged_episodes(random_pomdp(seed, columns=columns, terminates=True), seed))
    path = tmp_path_factory.mktemp("table") / f"data.{suffix}"
    write_table(written.sample(frac=1, random_state=seed), path)
    pd.testing.assert_frame_equal(to_frame(rayca.read(path)), written)


@given(st.sampled_from(["clean", "gzip", "parquet", "json lines", "xlsx"]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(reading, form, data):
    content = bytearray(FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form])
    at = data.draw(st.integers(0, len(content)))
    content[at : at + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=3))
    try:
        episodes = reading(bytes(content))
    except rayca.InputError:
        return
    assert np.isfinite(episodes.rewards).all()


def test_an_exported_label_is_never_a_formula_and_reads_back(tmp_path):
    write_table(pd.DataFrame({"action": ["=1+1", "@x"], "reward": [-1.0, 2.0]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "action,reward\n =1+1,-1.0\n @x,2.0\n"
    assert rayca.read(tmp_path / "out.csv").schema.actions[0].labels == ("=1+1", "@x")
