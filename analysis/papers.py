"""Each paper's figures and tables, from the stored rows and with no training: python analysis/papers.py OUT"""

import sys
from pathlib import Path

import rayca

EXPERIMENTS = {
    "gasse": ("door", "tiger", "gridworld", "departures"),
    "acamda": ("acamda", "ablation", "transfer", "learners"),
}

for paper, names in EXPERIMENTS.items():
    for name in names:
        page = Path(sys.argv[1], paper, f"{name}.html")
        rayca.write_report(Path(__file__).parent / "results" / name, out=page)
        print(page, flush=True)
