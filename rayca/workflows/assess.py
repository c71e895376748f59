"""`rayca assess`: what a policy is worth, and whether it beats today's practice."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rayca.core.types import Array, Dropout, Episodes, Schema, concatenate
from rayca.data.design.repeats import refuse_shared_cases
from rayca.data.design.reuse import digests, were_seen
from rayca.data.design.review import reviewed
from rayca.data.design.study_file import Kind
from rayca.data.folder import Folder, Study
from rayca.data.reader import Reading, Sources
from rayca.data.translate import Translation, columns_like, with_actions_of
from rayca.errors import InputError, quoted
from rayca.evaluation import compatibility
from rayca.evaluation.advice import advice_on, improvement, over_reference, short_of_reference
from rayca.evaluation.all_rows import Totals, today_in
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.limits import limits_of
from rayca.evaluation.model_based import in_ensemble
from rayca.evaluation.off_policy import Measurement
from rayca.evaluation.status_quo import completed_returns, possible_returns, status_quo
from rayca.policies.policy import Policy, Scoring
from rayca.protocols.findings import Check, Value
from rayca.protocols.method import Context
from rayca.tabular.alphabet import Alphabet
from rayca.workflows.fit import restated
from rayca.workflows.rules import InColumn, named_policy, names_a_fit
from rayca.workflows.valuing import Valuer

_MOSTLY, _MOST_UNSEEN = 0.9, 0.05
_OF_THE_DATA = (
    "method",
    "data",
    "horizon",
    "minimise",
    "level",
    "status_quo",
    "possible",
    "returns_seen",
    "violations_today",
    "follow_up",
)


class _Data(NamedTuple):
    as_read: Reading
    episodes: Episodes  # of the fit's problem
    folder: Folder | None  # of which those are a sample


def _study(valuer: Valuer, policy: Policy, source: Sources | None, columns: Mapping[str, Any]) -> Study | None:
    """Open a file with the columns that either policy needs."""
    like = columns_like(_schema(valuer, policy), {"one_step": valuer.horizon == 1} | dict(columns))
    return None if source is None else Study.of(None, source, like, False, valuer.config["sample_rows"])


def assess(
    valuer: Valuer,
    named: Any,
    trial: Sources | None,
    log: Sources | None,
    columns: Mapping[str, Any],
    workers: Callable[[bool], AbstractContextManager[Any]] = nullcontext,
) -> dict[str, Any]:
    """`workers` is told whether a file is large."""
    policy, chose_it = (valuer.own, None) if named is None else named_policy(named, valuer.schema, valuer.horizon)
    studies = [_study(valuer, policy, each, columns) for each in (trial, log)]
    with workers(any(each and each.is_large for each in studies)):
        tried, logged = (_read(valuer, policy, each, each is studies[0]) if each else None for each in studies)
        return _assessed(valuer, named, policy, chose_it, tried, logged)


def _assessed(
    valuer: Valuer, named: Any, policy: Policy, chose_it: Array | None, tried: _Data | None, logged: _Data | None
) -> dict[str, Any]:
    found, settings = valuer.found, valuer.config.settings
    notes = [note for each in (tried, logged) if each for note in each.episodes.warnings]
    if tried:
        valuer = _unless_seen(valuer, tried, chose_it, written=_was_written(named, found.rule), notes=notes)
    refuse_shared_cases([(flag, each.episodes) for flag, each in (("--log", logged), ("--trial", tried)) if each])
    kinds: tuple[Kind, Kind] = "measurement", "log"
    for reading, kind in zip((tried, logged), kinds, strict=True):
        if reading:
            reviewed(reading.as_read, kind, bool(valuer.config["terminate_when"]))
    practice = logged.episodes if logged else None
    today, checks = _today(valuer, policy, logged, tried.episodes if tried else None)
    more: dict[str, Any] = {"rests_on": "the trial" if tried else "the model"}
    if tried:
        value, own_checks, more["effective_episodes"] = _by_trial(valuer, policy, tried, notes)
        more["episodes"] = tried.folder.episodes if tried.folder else len(tried.episodes)
        checks += valuer.limits(tried.episodes, practice)
    else:
        value, own_checks = _by_model(valuer, policy, practice)
    gain, checks = improvement(value, today, settings.sign), [*own_checks, *checks]
    if named is None and not (tried or logged) and found.improvement:
        gain = found.improvement
    if tried or logged:
        value, today, gain = _within_limits(valuer, policy, tried, logged, (value, today, gain), notes)
    if tried and not logged and (lead := found.over_reference) and found.actions:
        if named is not None or not lead.is_exactly_zero:  # or the policy is the reference
            lead = over_reference(value, lead.versus, found.actions, settings.sign)
        checks += short_of_reference(gain, lead, settings.level)
    parts = {"policy": value.but(rests_on=more["rests_on"]), "status_quo": today, "improvement": gain}
    return {
        **{key: each.model_dump(exclude_none=True) for key, each in parts.items()},
        "advice": advice_on(gain, checks),
        "checks": [each.model_dump() for each in checks],
        **more,
        **valuer.about(more["rests_on"], notes),
    }


def with_policy(valuer: Valuer, named: Any) -> Valuer:
    """Return the fit with another policy, and with what its models say of that one alone."""
    policy = named_policy(named, valuer.schema, valuer.horizon)[0]
    if valuer.terms:
        raise InputError("--policy: this fit's costs and restrictions belong to its own policy.\nLeave it out.")
    said, kept = assess(valuer, policy, None, None, {}), valuer.found.to_json()
    summary = {key: kept[key] for key in _OF_THE_DATA if key in kept}
    summary |= {key: said[key] for key in ("policy", "improvement", "advice", "checks", "warnings")}
    return replace(valuer, fit=replace(valuer.fit, policy=replace(policy, horizon=valuer.horizon), summary=summary))


def _within_limits(
    valuer: Valuer,
    policy: Policy,
    tried: _Data | None,
    logged: _Data | None,
    stated: tuple[Value, Value, Value],
    notes: list[str],
) -> tuple[Value, Value, Value]:
    """Allow for the outcomes that the new files lack, and keep to what those and the fit's figures show possible."""
    value, today, gain = stated
    dropouts = tuple(
        each._replace(confounded=is_log, today=is_log)
        for data, is_log in ((tried, False), (logged, True))
        for each in (data.episodes.dropouts or [Dropout(0, len(data.episodes))] if data else [Dropout(0, 0)])
    )
    episodes = concatenate([valuer.net(each.episodes) for each in (tried, logged) if each])
    limits = limits_of(replace(episodes, dropouts=dropouts), policy, valuer.config.settings, valuer.horizon)
    notes += limits.warnings
    least, most = valuer.possible or (limits.least, limits.most)
    limits = replace(limits, least=min(least, limits.least), most=max(most, limits.most))
    gain = limits.improvement(gain, value, today)
    return limits.value(value, limits.lost_by_policy), limits.value(today, limits.lost_today), gain


def _schema(valuer: Valuer, policy: Policy) -> Schema:
    ours = valuer.schema
    names = {column.name.casefold() for column in ours.observations}
    further = [column for column in policy.schema.observations if column.name.casefold() not in names]
    return replace(ours, observations=(*ours.observations, *further), domain=None)


def _read(valuer: Valuer, policy: Policy, study: Study, is_trial: bool) -> _Data:
    """Each part of a large trial finds its own chances and its own regression, so it must be like any other."""
    reading, folder = study.read(mixed=is_trial)
    return _Data(reading, _of_the_fit(valuer, policy, reading), folder)


def _of_the_fit(valuer: Valuer, policy: Policy, reading: Reading) -> Episodes:
    """Return the episodes of the fit's problem, before costs."""
    episodes, schema = reading.episodes, _schema(valuer, policy)
    seen = Translation(episodes.schema.observations, schema.observations, reading.tables[0].file)(episodes.observations)
    episodes = replace(
        with_actions_of(schema, reading), observations=seen, schema=replace(schema, reward=episodes.schema.reward)
    )
    if episodes.confounded.any():
        raise InputError(
            f"{reading.tables[0].file}: this is the file of a roll-out.\n"
            "Assess it with the folder of its plan, and no --policy or --log."
        )
    if isinstance(policy.rule, InColumn):
        _check_column(policy, episodes, reading)
    if valuer.found.follow_up is None and episodes.events is not None:
        raise InputError("--event: the fit took its rewards as they stand.\nFit again with --event.")
    episodes = restated(episodes, valuer.config.but(cost=None, follow_up=valuer.found.follow_up), Context(0, None))[0]
    if episodes.schema.reward is None:
        raise InputError(f'{reading.tables[0].file}: there is no column "reward".\nName one with --reward.')
    return episodes


def _check_column(policy: Policy, episodes: Episodes, reading: Reading) -> None:
    [column] = policy.schema.observations
    values = Translation(episodes.schema.observations, [column], "the data")(episodes.observations[episodes.first_rows])
    if (unknown := ~(values[:, 0] >= 0)).any():
        raise InputError(
            f"{reading.tables[0].file}, row {reading.step_rows[unknown.argmax()]}, column {quoted(column.name)}: "
            f"this is not an action.\nGive every row one of: {', '.join(map(quoted, column.labels or ()))}."
        )


def _today(valuer: Valuer, policy: Policy, logged: _Data | None, trial: Episodes | None) -> tuple[Value, list[Check]]:
    """Return the status quo, and any reasons not to compare with it."""
    found = valuer.found
    if logged is None:
        if found.status_quo is None:
            raise InputError("this fit does not hold what today's practice earns.\nGive that with --log.")
        checks = [each for each in found.checks or () if each.name == "horizon" and trial]
        return found.status_quo, checks + [compatibility.as_check(found.mismatches or ())] * bool(
            found.mismatches and trial
        )
    log, over = logged.episodes, (valuer.horizon, valuer.config.settings.level)
    if logged.folder:
        value, too_short, _ = today_in(logged.folder, lambda part: valuer.net(_of_the_fit(valuer, policy, part)), *over)
    else:
        value, too_short = status_quo(valuer.net(log), *over)
    checks = [too_short] if too_short else []
    if trial and all(column.labels for column in log.schema.actions):
        both = concatenate([log.marked(confounded=True), trial])
        checks.append(compatibility.as_check(compatibility.mismatches(both, Alphabet.of(both))))
    return value, checks


def _was_written(named: Any, own_rule: str | None) -> bool:
    """Whether the policy is a rule of the user's, and comes from no fit."""
    if isinstance(named, str):
        return not names_a_fit(named) and "".join(named.split()) != "".join((own_rule or "").split())
    return isinstance(named, int) or callable(named)


def _unless_seen(valuer: Valuer, trial: _Data, chose_it: Array | None, written: bool, notes: list[str]) -> Valuer:
    """Refuse the episodes that chose the policy. A written rule may use the fit's, without what it made of them."""
    episodes = trial.episodes
    own = len(valuer.schema.observations)
    stated = (
        restated(episodes, valuer.config, Context(0, None))[0] if valuer.terms and not episodes.follow_up else episodes
    )
    new = digests(replace(stated, observations=stated.observations[:, :own]))
    files = np.split(new, np.cumsum([len(each.lengths) for each in trial.as_read.timelines]))
    by_fit, by_policy = (
        old is not None and any(were_seen(part, old) for part in files if len(part))
        for old in (valuer.fit.seen, chose_it)
    )
    if by_policy or (by_fit and not written):
        raise InputError(
            f"{' and '.join(each.file for each in trial.as_read.tables)}: a fit saw these episodes when it chose the "
            "policy, so they would flatter it.\nGive a trial that was run afterwards, or leave --trial out."
        )
    if by_fit:
        notes.append(
            "The fit saw this trial. The figures hold only for a rule that was written down before you saw it."
        )
    if valuer.fit.seen is None:
        notes.append("This fit does not record which episodes it saw. Make sure that the trial is new.")
    return replace(valuer, saw_the_trial=by_fit)


def _measured(valuer: Valuer, policy: Policy, trial: Episodes) -> Measurement:
    chances = np.full(len(trial.actions), np.nan) if trial.propensities is None else trial.propensities.copy()
    if (unknown := np.isnan(chances)).any():
        files = np.zeros(len(trial)) if trial.files is None else trial.files
        strata = np.column_stack([np.column_stack([files, trial.domains])[trial.episode_of_step], trial.stages])
        with_it, in_all = (_alike(each[unknown]) for each in (np.hstack([strata, trial.actions]), strata))
        chances[unknown] = with_it / in_all
    return valuer.by_trial(policy, replace(trial, propensities=chances))


def _terms(valuer: Valuer, policy: Policy, part: Reading) -> tuple[Episodes, list[Array | float]]:
    measurement = _measured(valuer, policy, trial := _of_the_fit(valuer, policy, part))
    return trial, [measurement.terms, measurement.effective / len(trial)]


def _by_trial(valuer: Valuer, policy: Policy, tried: _Data, notes: list[str]) -> tuple[Value, list[Check], float]:
    trial, folder = tried.episodes, tried.folder
    if unknown := len(trial.actions) if trial.propensities is None else np.isnan(trial.propensities).sum():
        notes.append(
            f"{unknown:,} of the {'sample' if folder else 'trial'}'s steps have no propensity. Nothing recorded "
            "predicts their actions, so each action's share of its file, site and any stage stands for its chance."
        )
    measurement = _measured(valuer, policy, trial)
    estimate, effective = measurement.estimate, measurement.effective
    if folder:
        estimate, share = Totals.of(folder, partial(_terms, valuer, policy), "Valuing the policy").means()
        effective = share.mean * folder.episodes
    overlap, value = measurement.check(), estimate.value(valuer.config.settings.level)
    checks, possible = [overlap], possible_returns(valuer.net(trial), valuer.horizon)
    if (unseen := 1 - completed_returns(trial, valuer.horizon)[1]) > _MOST_UNSEEN:
        detail = f"The trial's episodes stop short of the horizon, so {unseen:.0%} of their steps are extrapolated."
        checks.append(Check(name="horizon", passed=False, detail=detail))
    if not all(each.passed for each in checks):
        ends = (*possible, *(valuer.possible or ()))
        value = Value(estimate=np.clip(value.estimate, min(ends), max(ends)), low=min(ends), high=max(ends))
    return value, checks, effective


def _alike(rows: Array) -> Array:
    """Return how many rows equal each."""
    kind = pd.DataFrame(rows).groupby(list(range(rows.shape[1]))).ngroup().to_numpy()
    return np.bincount(kind)[kind]


def _by_model(valuer: Valuer, policy: Policy, log: Episodes | None) -> tuple[Value, list[Check]]:
    """Another policy is valued by how it differs from the fit's own, and is never known better than that one."""
    found, level = valuer.found, valuer.config.settings.level
    own, checks = found.policy or Value(estimate=valuer.own_returns.mean()), list(found.checks or ())
    if policy is valuer.own:
        return own, checks
    if isinstance(policy.rule, InColumn):
        gain, agreement = _of_a_column(valuer, policy, log)
    else:
        played = valuer.imagined(policy)
        gains = np.array([valuer.net(each).returns.mean() for each in played]) - valuer.own_returns.mean(axis=1)
        gain, agreement = in_ensemble(gains), valuer.agreement(played)
        checks = [each for each in checks if each.name != "limits"] + valuer.limits(concatenate(played), log)
    detail = f"The policy does as the fit's own at {agreement:.0%} of its steps"
    detail += "." if agreement >= _MOSTLY else ", so the fit's checks do not speak for it. A new --trial would."
    checks.append(Check(name="likeness", passed=agreement >= _MOSTLY, detail=detail))
    if own.limits is None or len(valuer.ensemble) < 2:
        return Value(estimate=own.estimate + gain.mean), checks
    value = improvement(own, (gain * -1).value(level), 1)
    return value.within(*valuer.possible or (-np.inf, np.inf)), checks


def _of_a_column(valuer: Valuer, policy: Policy, log: Episodes | None) -> tuple[Estimate, float]:
    """No model can draw a column that it never saw, so the log's own cases are scored.

    Return its gain over the fit's own policy, and the share of cases at which the two policies agree.
    """
    rule, [column] = valuer.own.rule, policy.schema.observations
    if log is None or not isinstance(rule, Scoring):
        raise InputError(
            f"--policy: there is no fit or action {quoted(column.name)}.\n"
            "If it is a column, give a file that has it: a new --trial or, for an effects fit, a --log."
        )
    rows = log.observations[log.first_rows]
    scores = rule.score(rows[:, : len(valuer.schema.observations)])
    taken = Translation(log.schema.observations, [column], "the log")(rows)[:, 0].astype(int)
    cases, differs = np.arange(len(rows)), taken != scores.chosen
    errors = (scores.high - scores.low) / (2 * special.ndtri((1 + valuer.config.settings.level) / 2))
    gain = (scores.values[cases, taken] - scores.values[cases, scores.chosen]).mean()
    error = (differs * np.hypot(errors[cases, taken], errors[cases, scores.chosen])).mean()
    return Estimate.allowance(error) + gain, float(1 - differs.mean())
