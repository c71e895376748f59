"""Run benchmarks, and keep their figures in results.json. From the repository's root:

    python -m benchmarks [SECTION ...]

Each section has a process of its own, on one thread unless it says otherwise. With no names, those of PEERS run.
"""

import importlib
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.measuring import peak_megabytes

PEERS = (
    "e_step.peers",
    "e_step.threads",
    "e_step.growth",
    "fits.tiger",
    "graphs.peers",
    "dqn.peers",
    "libraries.torch_updates",
    "fits.gpu",
    "commands.help",
)
OTHERS = (
    *("graphs.accuracy", "graphs.growth", "dqn.environment", "commands.fits", "commands.first_fit", "commands.reading"),
    *(
        "decisions.peers",
        "decisions.trial_saved",
        "decisions.coverage",
        "decisions.hillstrom",
        "decisions.speed",
    ),
    *("studies.simulated", "public_studies.estimates", "public_studies.policies", "public_studies.with_a_log"),
    *("roll_outs.errors", "roll_outs.gains", "roll_outs.acting"),
    *("refusals.audit", "refusals.public"),
    *("large_logs.ten_million", "large_logs.hundred_million", "large_logs.across_files"),
    *("plants.ours", "plants.peers", "augmentation.worth", "augmentation.ceiling"),
    *("sequences.fitted_q", "sequences.cql", "sequences.growth"),
    *("on_ray.sweep", "on_ray.tiny_runs", "on_ray.passes", "on_ray.fits_on_actors"),
    *("on_ray.searchers", "on_ray.ranks"),
)
RESULTS = Path(__file__).with_name("results.json")
_LIBRARIES = (
    "numpy",
    "numba",
    "torch",
    "ray",
    "pandas",
    "lightgbm",
    "econml",
    "hmmlearn",
    "dynamax",
    "jax",
    "tigramite",
    "stable_baselines3",
)


def machine() -> dict[str, object]:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    versions = {each.name: each.version for each in distributions() if each.name in _LIBRARIES}
    return {
        "processor": name[1] if name else platform.processor(),
        "avx512": "avx512f" in info,
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **dict(sorted(versions.items())),
    }


def run_here(section: str) -> None:
    module, function = section.split(".")
    found = getattr(importlib.import_module(f"benchmarks.{module}"), function)() | {"peak_megabytes": peak_megabytes()}
    found = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.4g}"))
    kept = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    described = kept.get("machine", {}) | machine()  # other sections may have used peers that are not installed now
    for key in ("processor", "avx512"):  # a section names its own where it is not the usual one
        if (usual := kept.get("machine", described)[key]) != described[key]:
            found[key], described[key] = described[key], usual
    RESULTS.write_text(json.dumps(kept | {"machine": described, section: found}, indent=1) + "\n")
    print(section, json.dumps(found), flush=True)


def main(sections: list[str]) -> None:
    if unknown := set(sections) - {*PEERS, *OTHERS}:
        sys.exit(f"no section {min(unknown)}. Choose from: {' '.join(PEERS + OTHERS)}")
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    for section in sections:
        subprocess.run([sys.executable, "-m", "benchmarks", "--here", section], env=os.environ | one_thread, check=True)


if sys.argv[1:2] == ["--here"]:
    run_here(sys.argv[2])
else:
    main(sys.argv[1:] or list(PEERS))
