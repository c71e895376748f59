"""What every model of confounded episodes says about its log and its trial."""

from __future__ import annotations

from typing import Any

from rayca.core.types import Episodes
from rayca.evaluation import compatibility
from rayca.evaluation.bounds import action_bounds, policy_bounds
from rayca.evaluation.verdict import over_bounds
from rayca.policies.policy import Policy
from rayca.protocols.findings import Check, Compared, Estimates, Findings, Verdict
from rayca.tabular.alphabet import Alphabet

ALONE = "the trial alone"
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


def about_the_log(
    of_trial: Verdict | None, episodes: Episodes, alphabet: Alphabet, horizon: int, mismatches: tuple[str, ...]
) -> Findings:
    """Return the log's bounds, and the reasons for which it was set aside."""
    log = episodes.select(episodes.confounded)
    return Findings.of(
        set_aside(of_trial, mismatches), Compared(bounds=action_bounds(log, alphabet, horizon)) if len(log) else None
    )


def set_aside(of_trial: Verdict | None, mismatches: tuple[str, ...]) -> Findings | None:
    if not mismatches:
        return None
    return Findings(verdict="mismatch", mismatches=mismatches, verdict_of_trial=of_trial, warnings=mismatches)


def within_bounds(found: Estimates, log: Episodes, policy: Policy, alphabet: Alphabet) -> Estimates | None:
    """Return the estimates over the log's bounds, if there is nothing but a log."""
    if not log.confounded.all():
        return None
    return over_bounds(found, policy_bounds(log, policy, alphabet), action_bounds(log, alphabet, policy.horizon))
