"""What every model of confounded episodes says about its log and its trial."""

from __future__ import annotations

from typing import Any

from rayca.core.types import Episodes
from rayca.evidence import compatibility
from rayca.evidence.bounds import action_bounds
from rayca.protocols.findings import Check, Findings
from rayca.tabular.alphabet import Alphabet

TAKEN_FOR_A_TRIAL = Check(name="log", passed=False, detail="naive takes the log for a trial, which it is not.")
ASSUMPTIONS = (
    "The log, the trial and the place where the policy will be used are one system, with the same kind of cases.",
    "In the trial, actions were chosen by chance, or from the recorded columns alone.",
    "No outcome is better or worse than the most extreme one in the data.",
)


def looked_over(episodes: Episodes, alphabet: Alphabet) -> dict[str, Any]:
    """Return the keys of `rayca check`."""
    if not episodes.confounded.any():
        return {}
    bounds = action_bounds(episodes.select(episodes.confounded), alphabet, int(episodes.lengths.max()))
    found: dict[str, Any] = {"bounds": {name: each.model_dump() for name, each in bounds.items()}}
    if not episodes.confounded.all():
        reasons = compatibility.mismatches(episodes, alphabet)
        found |= {"confounding": compatibility.confounding(episodes, alphabet), "compatible": not reasons}
        found |= {"mismatches": reasons, "warnings": reasons}
    return found


def with_the_log(
    findings: Findings, episodes: Episodes, alphabet: Alphabet, horizon: int, mismatches: tuple[str, ...]
) -> Findings:
    """Add the log's bounds, and the reasons for which it was set aside."""
    if mismatches:
        notes = mismatches + findings.warnings
        findings = findings.but(
            verdict="mismatch", mismatches=mismatches, verdict_of_trial=findings.verdict, warnings=notes
        )
    if not episodes.confounded.any():
        return findings
    return findings.but(bounds=action_bounds(episodes.select(episodes.confounded), alphabet, horizon))
