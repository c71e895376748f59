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
_ACT = """
import sys, time, numpy, pandas, rayca
policy, rows, seconds = rayca.load(sys.argv[1]), pandas.read_csv(sys.argv[2], nrows=2000), []
for _, episode in rows.groupby("episode"):
    session, reward = policy.session(), None
    for row in episode.dropna(subset="reward").to_dict("records"):
        started = time.perf_counter()
        session.act(row, reward)
        seconds.append(time.perf_counter() - started)
        reward = row["reward"]
print(1e6 * numpy.median(seconds))
"""
_TIGER_LOG = "--episodes 8192 --expert noisy_good"
_FITS = {  # the task, the arguments of `collect` for each file, and those of `fit`
    "door": ("door", {"log": "--episodes 1000 --expert noisy_good", "trial": "--episodes 200"}, ""),
    "tiger, single": ("tiger", {"log": _TIGER_LOG, "trial": "--episodes 4"}, "--set preset=single"),
    "tiger": ("tiger", {"log": _TIGER_LOG, "trial": "--episodes 32"}, ""),
    "tiger, 1,300 rows": ("tiger", {"log": "--episodes 20 --expert noisy_good", "trial": "--episodes 6"}, ""),
    "gridworld": ("gridworld", {"log": "--episodes 8192 --expert shortest_path", "trial": "--episodes 128"}, ""),
    "sepsis": ("sepsis", {"log": "--episodes 5000 --expert doctor", "trial": "--episodes 200"}, ""),
    "cartpole-windy-hd": ("cartpole-windy-hd", {"trial": "--steps 6000"}, ""),
    "inventory": ("inventory", {"trial": "--steps 8000"}, ""),
    "pendulum": ("pendulum", {"trial": "--steps 10000"}, ""),
    "dmsd": ("dmsd", {"log": "--episodes 100 --expert steady"}, "--unconfounded"),
}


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


def _fit_command(name: str, folder: str) -> list[object]:
    """Collect a problem's files, and return the command that fits them."""
    (task, files, options), given = _FITS[name], []
    for kind, size in files.items():
        cost(RAYCA, "collect", task, *size.split(), "--seed", 1000, "--out", f"{folder}/{kind}.csv")
        given += [f"--{kind}", f"{folder}/{kind}.csv"]
    return [RAYCA, "fit", *given, *options.split(), "--seed", 1000, "--out", f"{folder}/out", "--json"]


def fits() -> Figures:
    """From files to a policy and its report, with any baselines; then one `act` of that policy."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        # A child inherits its parent's peak memory, so this process only starts others.
        cost(sys.executable, "-c", _COMPILE)
        for name, (_, files, _) in _FITS.items():
            used = cost(*_fit_command(name, folder))
            acting = cost(sys.executable, "-c", _ACT, f"{folder}/out/policy.zip", f"{folder}/{list(files)[-1]}.csv")
            found[name] = {key: used[key] for key in ("cpu_seconds", "peak_megabytes")}
            found[name]["act_microseconds"] = float(acting["output"])
    return found


def first_fit() -> Figures:
    """What compiling adds to the first fit of each family that compiles."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("tiger, 1,300 rows", "sepsis", "cartpole-windy-hd"):
            command = ("env", f"NUMBA_CACHE_DIR={folder}/{name}", *_fit_command(name, folder))
            first, second = (cost(*command)["cpu_seconds"] for _ in range(2))
            found[name] = first - second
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
