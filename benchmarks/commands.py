"""Whole commands, each in a new process: `--help`, default fits, and reading a large file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Figures

RAYCA = str(Path(sys.executable).with_name("rayca"))
_COMPILE = "import rayca; rayca.fit(trial=rayca.collect('tiger', episodes=4), states=2, updates=3, learner='dqn')"
_READ = """
import sys, time, {modules}
started = time.perf_counter()
{function}(sys.argv[1])
print(time.perf_counter() - started)
"""


def cost(*command: object) -> Figures:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "wall_seconds": time.perf_counter() - started}
    return {**seconds, "peak_megabytes": usage.ru_maxrss / 1024, "output": output}


def help() -> Figures:
    return {"wall_seconds": min(cost(RAYCA, "--help")["wall_seconds"] for _ in range(5))}


def fits() -> Figures:
    """From files to a policy and its report. A latent fit includes both baselines."""
    cases = {
        "door": (("door", "noisy_good", 1000), ("--episodes", 200), ()),
        "tiger, single": (("tiger", "noisy_good", 8192), ("--episodes", 4), ("--set", "preset=single")),
        "tiger": (("tiger", "noisy_good", 8192), ("--episodes", 32), ()),
        "gridworld": (("gridworld", "shortest_path", 8192), ("--episodes", 128), ()),
        "cartpole-windy-hd": (("cartpole-windy-hd", None, 0), ("--steps", 6000), ()),
        "inventory": (("inventory", None, 0), ("--steps", 8000), ()),
    }
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        # A child inherits its parent's peak memory, so this process only starts others.
        cost(sys.executable, "-c", _COMPILE)
        for name, ((task, expert, size), trial, options) in cases.items():
            cost(RAYCA, "collect", task, *trial, "--seed", 1000, "--out", f"{folder}/trial.csv")
            if expert:
                cost(
                    RAYCA,
                    "collect",
                    task,
                    "--episodes",
                    size,
                    "--expert",
                    expert,
                    "--seed",
                    1000,
                    "--out",
                    f"{folder}/log.csv",
                )
            files = "--trial", f"{folder}/trial.csv", *(("--log", f"{folder}/log.csv") if expert else ())
            used = cost(RAYCA, "fit", *files, *options, "--seed", 1000, "--out", f"{folder}/out", "--json")
            found[name] = {key: used[key] for key in ("cpu_seconds", "peak_megabytes")}
    return found


def reading() -> Figures:
    """Tiger logs of one and ten million rows. Imports are not timed, and memory is counted over theirs."""
    found: Figures = {}
    idle = cost(sys.executable, "-c", "import rayca.data.reader")["peak_megabytes"]
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("csv", "parquet"):
            file, ours = f"{folder}/log.{kind}", []
            for episodes in (19_608, 196_079):
                cost(RAYCA, "collect", "tiger", "--episodes", episodes, "--expert", "noisy_good", "--out", file)
                ours.append(_fastest_read("rayca.read", "rayca.data.reader, rayca.core.settings", file))
            small, large = ours
            theirs = _fastest_read(f"pandas.read_{kind}", "pandas, pyarrow.dataset, pyarrow.parquet", file)
            found[kind] = {
                "seconds": large["seconds"],
                "times_pandas": large["seconds"] / theirs["seconds"],
                "peak_megabytes": large["peak_megabytes"],
                "ten_times_the_rows": {
                    "time": large["seconds"] / small["seconds"],
                    "memory": (large["peak_megabytes"] - idle) / (small["peak_megabytes"] - idle),
                },
            }
    return found


def _fastest_read(function: str, modules: str, file: str) -> Figures:
    """The best of five: on a virtual machine, memory that has lain idle can take longer to touch than the reading."""
    program = _READ.format(function=function, modules=modules)
    runs = [cost(sys.executable, "-c", program, file) for _ in range(5)]
    return min((run | {"seconds": float(run["output"])} for run in runs), key=lambda run: run["seconds"])
