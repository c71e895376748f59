"""The default fit's returns, intervals and advice on each problem, and over all of them.

python analysis/audit.py          the stored audit, beside the baseline's runs of the same problems and seeds
python analysis/audit.py RUNS     the same for a new sweep
"""

import sys
from dataclasses import replace

import pandas as pd
from experiment import load, show

from rayca.report.audit import audit_table, figures_table, overall
from rayca.report.study import Study

baseline, pair = load("audit"), ["problem", "seed"]
new = Study.load(sys.argv[1:]) if sys.argv[1:] else load("audit_current")
both = new.rows[pair].merge(baseline.rows[pair])
paired = {name: replace(each, rows=each.rows.merge(both)) for name, each in (("baseline", baseline), ("new", new))}
scores = ["problem", "coverage", "bias", "interval_score", "regret"]
before, after = (audit_table(each)[scores] for each in paired.values())
show(
    audit_table(new),
    figures_table(new),
    before.merge(after, on="problem", suffixes=("_baseline", "_new")),
    pd.DataFrame([{"runs of": name, **overall(each)} for name, each in (paired | {"new, all": new}).items()]),
)
