"""Logs that no process holds: the time of each command, and the peak memory of its driver."""

import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rayca
from benchmarks.measuring import Figures, timed

ROWS_A_DAY, COLUMNS, EFFECT = 1_000_000, 8, 0.01


def write_days(folder: Path, days: int) -> None:
    """One decision a row. The first column drives the action, and the second its effect, whose mean is small."""
    for day in range(days):
        rng = np.random.default_rng(1000 + day)
        seen = rng.normal(size=(COLUMNS, ROWS_A_DAY)).astype(np.float32)
        treated = rng.random(ROWS_A_DAY) < 1 / (1 + np.exp(-seen[0]))
        reward = seen[0] + treated * (EFFECT + seen[1] / 2) + rng.normal(size=ROWS_A_DAY)
        frame = pd.DataFrame({f"obs_{at}": each for at, each in enumerate(seen)})
        (own := folder / f"day={day}").mkdir(parents=True)
        frame = frame.assign(action=pd.Categorical.from_codes(1 * treated, ["old", "new"]), reward=reward)
        frame.to_parquet(own / "part.parquet", row_group_size=ROWS_A_DAY // 2)


def _run(command: str, *arguments: Any, **options: Any) -> Figures:
    seconds, result = timed(partial(getattr(rayca, command), *arguments, **options), time.perf_counter)
    stated = {key: result.summary[key] for key in ("effects", "improvement")} if command == "fit" else {}
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]  # getrusage counts the parent's too
    return {"seconds": seconds, "driver_megabytes": int(peak) / 1024, **stated}


def _in_a_process(command: str, *arguments: Any, **options: Any) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_run, command, *arguments, **options).result()


def _of(days: int, commands: tuple[str, ...]) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        write_days(log := Path(scratch, "log"), days)
        fit = Path(scratch, "fit")
        runs = {
            "fit": partial(_in_a_process, "fit", log, unconfounded=True, out=fit),
            "check": partial(_in_a_process, "check", log, unconfounded=True),
            "assess": partial(_in_a_process, "assess", fit, log=log),
            "predict": partial(_in_a_process, "predict", fit, log, out=f"{scratch}/scored/"),
        }
        return {command: runs[command]() for command in commands}


def ten_million() -> Figures:
    return _of(10, ("fit", "check", "assess", "predict"))


def hundred_million() -> Figures:
    return _of(100, ("fit",))


def across_files() -> Figures:
    """Ten million steps of tiger, in which every episode runs over ten files, so that all are shuffled."""
    with tempfile.TemporaryDirectory() as scratch:
        log = rayca.collect("tiger", episodes=200_000, expert="noisy_good", seed=1000)
        log.assign(day=log["t"] // 5).to_parquet(scratch, partition_cols=["day"], row_group_size=250_000)
        del log
        return _in_a_process("check", scratch)
