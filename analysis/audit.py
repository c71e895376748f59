"""The default fit's returns, intervals and advice on each problem, and over all of them.

python analysis/audit.py          the stored audit
python analysis/audit.py RUNS     a new sweep, beside the stored runs of the same problems and seeds
"""

import sys
from dataclasses import replace

import pandas as pd
from experiment import load, show

from rayca.report.audit import audit_table, figures_table, overall
from rayca.report.study import Study

stored = load("audit")
if not sys.argv[1:]:
    show(audit_table(stored), pd.DataFrame([overall(stored)]))
    sys.exit()

new, pair = Study.load(sys.argv[1:]), ["problem", "seed"]
both = new.rows[pair].merge(stored.rows[pair])
paired = {name: replace(each, rows=each.rows.merge(both)) for name, each in (("stored", stored), ("new", new))}
scores = ["problem", "coverage", "bias", "interval_score", "regret"]
before, after = (audit_table(each)[scores] for each in paired.values())
show(
    audit_table(new),
    figures_table(new),
    before.merge(after, on="problem", suffixes=("_stored", "_new")),
    pd.DataFrame([{"runs of": name, **overall(each)} for name, each in paired.items()]),
)
