"""Fitting episodes by any method. `rayca fit` and each run of a sweep come through `solve`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rayca.core.registry import BASELINES_OF, DEFAULT_METHODS
from rayca.core.types import Episodes
from rayca.data.design.allocation import refuse_pooling
from rayca.data.design.reuse import digests
from rayca.data.folder import Folder
from rayca.data.reader import Reading
from rayca.errors import InputError, choices, quoted
from rayca.evaluation.advice import advised, over_reference
from rayca.evaluation.all_rows import Today, today_in
from rayca.evaluation.status_quo import status_quo
from rayca.policies.policy import Policy
from rayca.protocols import parts
from rayca.protocols.findings import Check, Checked, Compared, DataRead, Findings, Provenance, signed
from rayca.protocols.method import Context, Default, Restating, Solution
from rayca.protocols.terms import action_named
from rayca.tabular.alphabet import Alphabet
from rayca.workflows.config import Config, keys_of, kinds_named_in, resolve, unused_warnings
from rayca.workflows.fitted import Fit

_NEVER_IGNORED = {
    **dict.fromkeys(("cost", "allow"), "The default fit"),
    **dict.fromkeys(("budget", "tree", "follow_up"), "The default fit of one decision"),
    **dict.fromkeys(
        ("reward_formula", "terminate_when", "action_range", "keep_within"),
        "The default fit of unconfounded measurements",
    ),
}


def default_method(episodes: Episodes, config: Config) -> str:
    given = {key for key, value in config.changed if (key, value) != ("horizon", 1)}
    methods = {name: parts.method(name) for name in DEFAULT_METHODS}
    return next(
        name for name, method in methods.items() if isinstance(method, Default) and method.suits(episodes, given)
    )


def is_settled(config: Config) -> bool:
    """Whether the config says which model is fitted, whatever the data."""
    shared = any(config["method"] in names for names in BASELINES_OF.values())
    return config["method"] is not None and (config["family"] is not None or not shared)


def settled(episodes: Episodes, config: Config) -> Config:
    """Choose a method or, for a baseline, the family of the method that would be chosen."""
    if is_settled(config):
        return config
    if config["method"] is None:
        return config.but(method=default_method(episodes, config))
    name = default_method(episodes, config)
    return config.but(family=name) if name in BASELINES_OF else config


def config_of(fitted: Fit, changes: Mapping[str, Any]) -> Config:
    """Return a fit's own config, under the changes."""
    stored = fitted.config | {"method": fitted.summary["method"]}
    kinds = kinds_named_in(stored, "the fit")
    known = {key: stored[key] for key in stored.keys() & keys_of(kinds)}
    return resolve(known | dict(changes), "the settings", others=kinds)


def check_reading(reading: Reading, config: Config) -> None:
    """Refuse a table that was read well, but whose shape the method cannot take."""
    table, method = reading.tables[0], config.method
    if method.needs_task:
        raise InputError("this method trains in a true task, and takes no files.\nUse it in a sweep over a task.")
    if method.needs_reward and reading.episodes.schema.reward is None:
        raise InputError(
            f'{table.file}: there is no column "reward".\nName one with --reward. {choices("reward", table.header)}'
        )
    if reading.one_series and not method.takes_series:
        series = next(each for each in reading.tables if each.roles.time and not each.roles.episode)
        raise InputError(
            f"{series.file}, column {quoted(series.roles.time[0])}: there are times but no episodes.\n"
            "Name the column that groups the rows with --episode, or pass --one-step if each row stands alone. "
            "If nothing unrecorded drove the actions, --unconfounded selects a model that takes series."
        )
    if not method.takes_clusters:
        refuse_pooling(reading.episodes, config["method"], method.takes_sites)


def checked(episodes: Episodes, config: Config) -> list[str]:
    """Return the method's warnings. A cost, a reward or a restriction that it would pass over is an error."""
    if ignored := [key for key in _NEVER_IGNORED if config[key] and key not in config.used]:
        flag = ignored[0].replace("_", "-")
        raise InputError(f"{config['method']} cannot take --{flag}.\n{_NEVER_IGNORED[ignored[0]]} can.")
    facts = {"weight": episodes.weights, "event": episodes.events, "received": episodes.received}
    if not config.method.takes_case_facts and (flags := [flag for flag, own in facts.items() if own is not None]):
        raise InputError(f"{config['method']} cannot take --{flags[0]}.\nThe default fit of up to three decisions can.")
    if config["reference"] is not None:
        action_named(config["reference"], [*map(episodes.schema.action_name, np.unique(episodes.actions, axis=0))])
    notes = config.method.check(episodes, config.settings)
    if episodes.clusters is not None and not config.method.takes_clusters:
        notes.append(f"{config['method']} does not use --cluster, so its intervals may be too narrow.")
    return notes


def solve(episodes: Episodes, config: Config, context: Context) -> Solution:
    """Fit by the config's method, and add what every method's findings have."""
    notes = checked(episodes, config)
    episodes, context = restated(episodes, config, context)
    solution = config.method.fit(episodes, config.settings, context)
    if not isinstance(solution, Solution):
        raise InputError(f"{config['method']} returned {quoted(type(solution).__name__)}.\nReturn a Solution.")
    solved = solution.model or solution.policy
    own = Findings.of(
        solution.findings, Provenance(horizon=solved.horizon if solved else None), Checked(warnings=notes)
    )
    if solution.read_whole_folder:
        own, context = (
            Findings.of(own, Provenance(data=describe(episodes, context.folder))),
            replace(context, folder=None),
        )
    findings = completed(own, solution.policy, episodes, config, context)
    # This check can take a fit of two models, so it is made only where it could change the advice.
    if findings.advice == "adopt" and (doubt := _passed_over(episodes, config)):
        findings = completed(Findings.of(own, Checked(checks=[doubt])), solution.policy, episodes, config, context)
    row = {"samples": len(episodes.actions), "episodes": len(episodes), **solution.row}
    return replace(
        solution, policy=striding(solution.policy, config), findings=findings, row=row, seen=digests(episodes)
    )


def striding(policy: Policy | None, config: Config) -> Policy | None:
    return (
        replace(policy, stride=config["stride"]) if policy and config["stride"] and "stride" in config.used else policy
    )


def _passed_over(episodes: Episodes, config: Config) -> Check | None:
    """The last default takes any data. On episodes that another suits, it can pass its own checks and be wrong."""
    if config["method"] != DEFAULT_METHODS[-1] or episodes.lengths.max() == 1:
        return None
    if (better := default_method(episodes, resolve({}, "the settings"))) == config["method"]:
        return None
    detail = f"These episodes suit --method {better} better, and {config['method']} can promise far too much on them."
    return Check(name="family", passed=False, detail=detail)


def restated(episodes: Episodes, config: Config, context: Context) -> tuple[Episodes, Context]:
    if not isinstance(method := config.method, Restating):
        return episodes, context
    episodes, origins = method.prepared(episodes, config.settings)
    return episodes, replace(context, from_log=None if context.from_log is None else context.from_log[origins])


def completed(
    findings: Findings, policy: Policy | None, episodes: Episodes, config: Config, context: Context
) -> Findings:
    settings, curves = config.settings, findings.curves
    facts = Provenance(
        method=config["method"],
        minimise=settings.minimise,
        level=settings.level,
        data=findings.data or describe(episodes, context.folder),
        curves=curves and {name: signed(curve, settings.sign) for name, curve in curves.items()},
    )
    findings = Findings.of(Checked(warnings=episodes.warnings), findings, facts)
    if settings.reference is not None and (names := list(findings.actions or ())):
        reference = names[action_named(settings.reference, names)]
        others = findings.baselines and {name: each.against(reference) for name, each in findings.baselines.items()}
        findings = findings.against(reference).but(baselines=others)
        if findings.policy and findings.actions and not findings.over_reference:
            lead = over_reference(findings.policy, reference, findings.actions, settings.sign)
            findings = findings.but(over_reference=lead)
    if context.logged(episodes).any():  # today's practice is then the log's, and no arm
        findings = findings.but(over_reference=None)
    if (folder := context.folder) is None or episodes.schema.reward is None:
        today = partial(status_quo, episodes.select(context.practice(episodes)), level=settings.level)
        return advised(findings, episodes, today, settings, policy)
    horizon = findings.horizon or settings.horizon or int(folder.possible.lengths.max())
    whole = context.cached("today", partial(today_of, folder, episodes, config, horizon, bool(findings.bounds)))
    findings = findings.but(bounds=whole.bounds or None, status_quo=findings.status_quo and whole.status_quo)
    return advised(findings, episodes, lambda _: (whole.status_quo, whole.too_short), settings, policy)


def today_of(folder: Folder, sample: Episodes, config: Config, horizon: int, with_bounds: bool) -> Today:
    restating = partial(_restated_part, config.but(follow_up=sample.follow_up))
    alphabet = Alphabet.of(folder.possible) if with_bounds else None
    return today_in(folder, restating, horizon, config.settings.level, alphabet)


def _restated_part(config: Config, part: Reading) -> Episodes:
    return restated(part.episodes, config, Context(0, None))[0]


def fit(reading: Reading, given: Config, seed: int, device: str, folder: Folder | None = None) -> Fit:
    """Fit users' data, with the baselines beside the chosen method."""
    episodes = reading.episodes
    config = settled(episodes, given).but(device=device)
    check_reading(reading, config)
    context = Context(seed, config.learner, folder=folder, from_log=np.arange(len(episodes)) < reading.log_episodes)
    context = replace(context, all_episodes=folder.possible if folder else None)
    solution, rough = solve(episodes, config, context), replace(context, rough=True, folder=None)
    beside = [_baseline(episodes, config.but(method=name), rough) for name in config.method.baselines]
    findings = solution.findings
    notes = unused_warnings(dict(config.changed), config.used, config["method"])
    if folder:
        notes.append(
            f"The models learned from a sample of {folder.sampled:,} episodes (sample_rows). All {folder.episodes:,} "
            "were checked and counted, and give the status quo."
        )
    baselines = {each.findings.method: each.findings.estimates for each in beside if each} or findings.baselines
    findings = Findings.of(findings, Compared(baselines=baselines), Checked(warnings=notes))
    stored = given.values | {"seed": seed, "family": config["family"]}
    return Fit.of(replace(solution, findings=findings), stored, episodes.fingerprint())


def _baseline(episodes: Episodes, config: Config, context: Context) -> Solution | None:
    try:
        config.method.check(episodes, config.settings)
    except InputError:  # such as the trial alone, where there is no trial
        return None
    return solve(episodes, config, replace(context, learner=config.learner))


def describe(episodes: Episodes, folder: Folder | None = None) -> DataRead:
    """Return what was read, and as what."""
    schema, counts, steps = episodes.schema, np.bincount(episodes.confounded, minlength=2), len(episodes.actions)
    if folder:
        counts[int(episodes.confounded[0])] += folder.episodes - folder.sampled
        steps += folder.steps - int(episodes.lengths[: folder.sampled].sum())
    return DataRead(
        log_episodes=int(counts[1]),
        trial_episodes=int(counts[0]),
        steps=steps,
        observations={each.name: "numbers" if each.labels is None else "labels" for each in schema.observations},
        actions={each.name: "continuous" if each.labels is None else "discrete" for each in schema.actions},
        reward=schema.reward,
    )
