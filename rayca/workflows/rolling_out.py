"""Planning a roll-out, and looking at how it is going."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from rayca.core.types import Array, Episodes, concatenate, stream
from rayca.data.cells import Cells
from rayca.data.design.repeats import refuse_repeats
from rayca.data.design.study_file import StudyFile
from rayca.data.reader import Reading, Sources
from rayca.data.records import arms_of, is_a_record, latest_rows
from rayca.data.table import Table, load_table
from rayca.data.translate import Translation, columns_like, read_like, with_actions_of
from rayca.errors import InputError
from rayca.evaluation.advice import advice_on
from rayca.evaluation.estimate import Estimate
from rayca.evaluation.power import SIZES, WANTED_POWER
from rayca.evaluation.sequential import Scores, chance_to_settle, is_a_fair_coin
from rayca.policies.roll_out import RollOut, start_terms
from rayca.protocols.findings import Check, Value
from rayca.protocols.method import Context
from rayca.workflows.fit import restated
from rayca.workflows.fitted import Fit
from rayca.workflows.valuing import Valuer

_BY_CHANCE = 0.001  # of each test of the coin, over all the looks
_MOST_FEATURES, _LOOKS, _REHEARSALS = 20, 40, 1000
_MUCH_DRIFT, _MOSTLY_FOLLOWED = 0.02, 0.9


def plan(valuer: Valuer, episodes: int | None) -> Fit:
    found, own, settings, rng = valuer.found, valuer.own, valuer.config.settings, stream(valuer.seed, "roll-out")
    if not (found.improvement and found.status_quo):
        raise InputError("this fit does not compare its policy with today's practice.\nFit again.")
    if not (seen := found.returns_seen or found.possible):
        raise InputError(
            "this fit is from an earlier release, which did not keep the range of the returns.\nFit again."
        )
    slopes = np.zeros(start_terms(own, np.zeros((1, len(own.schema.observations)))).shape[1])
    slopes[0], least, most, spread = found.status_quo.estimate, seen.low, seen.high, (seen.high - seen.low) / 6
    if valuer.ensemble and not found.follow_up:
        imagined = valuer.net(concatenate(valuer.imagined(own)))
        terms, returns = start_terms(own, imagined.observations[imagined.first_rows]), imagined.returns
        slopes = np.linalg.lstsq(terms, returns, 1e-6)[0] if len(terms) > 20 * terms.shape[1] else slopes
        spread, slopes[0] = (
            (returns - terms @ slopes).std() or spread,
            slopes[0] - (terms @ slopes).mean() + found.status_quo.estimate,
        )
        if own.horizon > 1:  # a model may know of a disaster that the data lack
            least, most = min(least, returns.min()), max(most, returns.max())
    salt, spread = f"{valuer.seed} {valuer.fit.fingerprint}", spread or 1.0
    policy = RollOut(own.filter, own.rule, own.horizon, salt, least, most, spread, slopes, stride=own.stride)
    gain, today = found.improvement, found.status_quo.estimate
    doubt = np.ptp(gain.limits) / (2 * special.ndtri((1 + settings.level) / 2)) if gain.limits else spread
    sizes, reach = np.union1d(SIZES, [episodes or SIZES[0]]), 2 * max(today - least, most - today, spread)
    powers = chance_to_settle(
        rng.normal(gain.estimate, doubt, _REHEARSALS), 2 * spread, reach, settings.level, sizes, rng
    )
    episodes = episodes or int(sizes[(powers >= min(WANTED_POWER, powers[-1])).argmax()])
    summary = {
        "roll_out": True,
        "episodes": episodes,
        "power": float(powers[sizes == episodes][0]),
        "trial_cost": _times(gain, -episodes / 2).but(rests_on="the model").model_dump(exclude_none=True),
        "following": 0.5,
    }
    return replace(valuer.fit, policy=policy, summary=found.to_json() | summary)


def _times(value: Value, factor: float) -> Value:
    low, high = sorted(factor * end for end in value.limits) if value.limits else (None, None)
    return Value(estimate=factor * value.estimate, low=low, high=high)


@dataclass(frozen=True, eq=False)
class Look:
    """A roll-out's file as it is now. Arrays are over its episodes, in the order in which they began."""

    valuer: Valuer
    episodes: Episodes  # with the fit's own observations
    returns: Array  # NaN where an episode has not finished
    on_policy: Array

    @classmethod
    def at(cls, valuer: Valuer, source: Sources, columns: Mapping[str, Any]) -> Look:
        source = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
        if isinstance(source, list | tuple | Episodes):
            raise InputError("a roll-out has one file or DataFrame, with all its episodes so far.\nGive that alone.")
        schema, follow_up = valuer.schema, valuer.found.follow_up
        options = {
            "one_step": valuer.horizon == 1,
            "keep_gaps": True,
            "propensity": "",
            "missing": "",
            "ignore": "propensity",
        } | dict(columns)
        options |= {"reward": ""} if valuer.config["reward_formula"] else {}
        table = load_table(source, columns_like(schema, options | {"domain": columns.get("domain")}), "the roll-out")
        config = valuer.config.but(cost=None, follow_up=None, **{"stride": None} if is_a_record(table) else {})
        table, pending = latest_rows(table)
        table, on_policy = arms_of(table)
        if on_policy is None:
            raise InputError(
                f'{table.file}: there is no column "arm" of "policy" and "today".\nRecord each episode\'s arm.'
            )
        table, waiting = _filled(table, pending)
        reading = read_like(schema, table, {})
        read, line = _in_the_fits_terms(reading, valuer), reading.timelines[0]
        if (read.events is None) != (follow_up is None) or read.weights is not None:
            raise InputError("a roll-out takes no --weight, and an --event just where its fit did.\nChange the flags.")
        firsts = line.firsts
        unfinished = np.logical_or.reduceat(waiting[line.order], line.starts)
        if not (unfinished.any() or follow_up):
            refuse_repeats(StudyFile(table, line, reading.episodes, "trial"))
        problem, context = restated(replace(read, events=None), config, Context(0, None, from_log=np.arange(len(read))))
        problem, origins = valuer.net(problem), np.asarray(context.from_log)
        counted, owners = problem.times < valuer.horizon, origins[problem.episode_of_step]
        returns, steps = (np.bincount(owners, counted * each, len(read)) for each in (problem.rewards, 1))
        unfinished |= ~read.terminated & (steps < valuer.horizon)
        if follow_up and read.events is not None and read.durations is not None:
            unfinished |= ~read.events & (read.durations < follow_up)
            returns -= (read.durations - follow_up).clip(min=0)
        order = np.argsort(firsts, kind="stable")
        if not _looks_random(on_policy[firsts[order]]) and table.roles.episode:  # the file may be sorted by arm
            order = np.argsort(table.frame[table.roles.episode[0]].iloc[firsts].rank().to_numpy(), kind="stable")
        return cls(valuer, read.select(order), np.where(unfinished, np.nan, returns)[order], on_policy[firsts[order]])

    @property
    def _plan(self) -> RollOut:
        assert isinstance(self.valuer.fit.policy, RollOut)
        return self.valuer.fit.policy

    @cached_property
    def scores(self) -> Scores:
        plan, sign, first = (
            self._plan,
            self.valuer.config.settings.sign,
            self.episodes.observations[self.episodes.first_rows],
        )
        terms = start_terms(plan, first)
        features = np.column_stack(
            [sign * plan.guesses(first), terms[:, 1 : 1 + min(len(terms.T) // 2, _MOST_FEATURES)]]
        )
        least, most = sorted([sign * plan.least, sign * plan.most])
        return Scores.of(sign * self.returns, self.on_policy, features, (least, most), plan.spread)

    def result(self, with_history: bool) -> dict[str, Any]:
        valuer, settings, used, plan = self.valuer, self.valuer.config.settings, self.scores.settled(), self._plan
        span = np.nanmax(self.returns, initial=plan.most) - np.nanmin(self.returns, initial=plan.least)
        gain, checks = used.value(settings.level).within(-span, span), self._checks()
        advice, drifted = advice_on(gain, checks), self._drifted()
        values = {
            "policy": self._of_arm(self.on_policy, len(used)).but(rests_on="the roll-out"),
            "status_quo": self._of_arm(~self.on_policy, len(used)),
            "improvement": gain,
            "gain_so_far": _times(gain, int(self.on_policy[: len(used)].sum())),
        }
        sizes = np.unique(np.linspace(1, len(used), _LOOKS + 1).astype(int)[1:]) if with_history else ()
        history = [
            {
                "episodes": int(size),
                **used.first(size).value(settings.level).within(-span, span).model_dump(exclude_none=True),
            }
            for size in sizes
        ]
        return {
            **{key: each.model_dump(exclude_none=True) for key, each in values.items()},
            "advice": advice,
            "checks": [each.model_dump() for each in checks],
            "episodes": len(self.returns),
            "effective_episodes": int(self.on_policy[: len(used)].sum()),
            "unfinished": int(np.isnan(self.returns).sum()),
            "episodes_left": max(1, used.episodes_left(gain.estimate, settings.level)) if advice == "test" else 0,
            "drifted": drifted,
            **({"history": history} if with_history else {}),
            **valuer.about("the roll-out", [*self.episodes.warnings, *self._warnings(drifted, used)]),
        }

    def _of_arm(self, rows: Array, count: int) -> Value:
        """This interval is an ordinary one, and holds at one look."""
        returns, plan = self.returns[:count][rows[:count]], self._plan
        if len(returns := returns[~np.isnan(returns)]) < 2:
            return Value(estimate=returns[0] if len(returns) else (plan.least + plan.most) / 2).stretched(
                plan.least, plan.most
            )
        return (
            Estimate.mean_of(returns, "episodes").value(self.valuer.config.settings.level).within(plan.least, plan.most)
        )

    def _checks(self) -> list[Check]:
        ours, count = int(self.on_policy.sum()), len(self.on_policy)
        fair, mixed = is_a_fair_coin(self.on_policy, _BY_CHANCE), _looks_random(self.on_policy)
        ratio = f"The policy got {ours:,} of {count:,} episodes"
        ratio += (
            "." if fair else ", which no fair coin does. Episodes of one arm are being lost, or assigned otherwise."
        )
        order = (
            "The arms follow each other as a coin's flips do."
            if mixed
            else "The arms come in blocks or in turn, so no coin chose them."
        )
        return [
            Check(name="ratio", passed=fair, detail=ratio),
            *[Check(name="order", passed=mixed, detail=order)] * fair,
            *self.valuer.limits(*(self.episodes.select(arm) for arm in (self.on_policy, ~self.on_policy))),
        ]

    def _drifted(self) -> dict[str, dict[str, float]]:
        """Return, for each column that has any, the share of values unlike the fit's: in all, and of late."""
        data = self.episodes
        odd = self._plan.filter.unfamiliar(data.observations[data.row_of_step])
        return {
            column.name: {"all": float(cells.mean()), "latest": float(cells[3 * len(cells) // 4 :].mean())}
            for column, cells in zip(data.schema.observations, odd.T, strict=True)
            if cells.any()
        }

    def _warnings(self, drifted: Mapping[str, Mapping[str, float]], used: Scores) -> list[str]:
        notes = [
            f'{shares["latest"]:.0%} of the latest values of "{name}" are unlike any in the fit.'
            for name, shares in drifted.items()
            if shares["latest"] > _MUCH_DRIFT
        ]
        if open_ := int((used.low < used.high).sum()):
            notes.append(
                f"{open_:,} early episodes have not finished, and the interval allows for whatever they may earn."
            )
        if (share := self._followed()) < _MOSTLY_FOLLOWED:
            notes.append(
                f"The policy's arm did as the policy says at {share:.0%} of its latest steps. The figures are for "
                "what was done."
            )
        return notes

    def _followed(self) -> float:
        ours = self.episodes.select(np.flatnonzero(self.on_policy & ~np.isnan(self.returns))[-100:])
        labelled = [bool(column.labels) for column in ours.schema.actions]
        if not len(ours) or self._plan.stride > 1:
            return 1.0
        known = (ours.actions[:, labelled] >= 0).all()
        return float(self.valuer.retraced(self.valuer.own, ours)[0].mean()) if known else 0.0


def _looks_random(arms: Array) -> bool:
    return is_a_fair_coin(arms[1:] == arms[:-1], _BY_CHANCE)


def _filled(table: Table, pending: Array) -> tuple[Table, Array]:
    """Return which rows wait for their reward, and a table in which they have one, and an action, for the reader."""
    roles, frame = table.roles, table.frame
    action = Cells(table, roles.action[0])
    lacks_reward = Cells(table, roles.reward[0]).gaps if roles.reward else np.zeros(len(frame), dtype=bool)
    # A last row with neither holds the final observation, unless it is all that its episode has.
    begun = frame[roles.episode[0]].duplicated(keep=False).to_numpy() if roles.episode else False
    waiting = pending | (lacks_reward & ~(action.unrecorded & begun))
    filled = {
        name: frame[name].astype(object).mask(waiting, 0).infer_objects() for name in (*roles.reward, *roles.event)
    }
    for name in roles.action:
        known = frame[name][~Cells(table, name).unrecorded]
        filled[name] = (
            frame[name]
            .astype(object)
            .mask(waiting & action.unrecorded, known.iloc[0] if len(known) else 0)
            .infer_objects()
        )
    return replace(table, frame=frame.assign(**filled)) if waiting.any() else table, waiting


def _in_the_fits_terms(reading: Reading, valuer: Valuer) -> Episodes:
    """Today's practice may do what the fit never saw, unless that has a cost to be known."""
    ours, episodes, file = valuer.schema, reading.episodes, reading.tables[0].file
    if episodes.schema.reward is None and not valuer.config["reward_formula"]:
        raise InputError(f'{file}: there is no column "reward".\nName one with --reward.')
    actions = Translation(episodes.schema.actions, ours.actions, file)(episodes.actions)
    return replace(
        episodes,
        schema=replace(ours, domain=None, reward=episodes.schema.reward),
        observations=Translation(episodes.schema.observations, ours.observations, file)(episodes.observations),
        actions=with_actions_of(ours, reading).actions if valuer.config["cost"] else actions,
    )
