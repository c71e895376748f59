"""The default fit's returns, intervals and advice on each problem, and over all of them.

python analysis/audit.py          the stored audits, beside the baseline's runs of the same problems and seeds
python analysis/audit.py RUNS     the same for a new sweep
"""

import sys
from dataclasses import replace

import pandas as pd
from experiment import load, show

from rayca.report.audit import audit_table, figures_table, overall
from rayca.report.study import Study

PAIR, SCORES = ["problem", "seed"], ["problem", "coverage", "bias", "interval_score", "regret"]


def by_kind(study: Study) -> pd.DataFrame:
    kinds = study.rows["problem"].str.extract("^(control|one decision)")[0].fillna("many decisions")
    groups = {"all": study.rows, **dict(list(study.rows.groupby(kinds)))}
    return pd.DataFrame([{"problems": kind, **overall(replace(study, rows=rows))} for kind, rows in groups.items()])


baseline = load("audit")
for new in [Study.load(sys.argv[1:])] if sys.argv[1:] else map(load, ("audit_unseen", "audit_current")):
    show(audit_table(new), figures_table(new), by_kind(new))
    if len(both := new.rows[PAIR].merge(baseline.rows[PAIR])):
        before, after = (replace(each, rows=each.rows.merge(both)) for each in (baseline, new))
        scores = [audit_table(each)[SCORES] for each in (before, after)]
        show(scores[0].merge(scores[1], on="problem", suffixes=("_baseline", "_new")))
        show(pd.concat([by_kind(before).assign(runs_of="baseline"), by_kind(after).assign(runs_of="new")]))
