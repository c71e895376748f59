"""What a fit found. Each field is a key of `fit --json`, and the terminal and the page show those that are set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue

Item = TypeVar("Item")
Many = Annotated[Sequence[Item], AfterValidator(tuple)]
Curve = tuple[tuple[int, float], ...]
"""A learner's return, against the steps that it had trained for."""
Advice = Literal["adopt", "keep", "test"]
Verdict = Literal["recommend", "undecided", "mismatch"]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed, and checked."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)


class Value(Part):
    """A total reward over the horizon and, if the method gives one, its interval."""

    estimate: float
    low: float | None = None
    high: float | None = None
    rests_on: str | None = None

    @property
    def limits(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    @property
    def is_exactly_zero(self) -> bool:
        """As a policy's gain is over the one action that it always takes."""
        return self.limits == (0, 0)

    def stretched(self, low: float, high: float) -> Self:
        """Return the value with an interval that holds this one too."""
        own = self.limits or (self.estimate, self.estimate)
        return self.but(low=min(own[0], low), high=max(own[1], high))

    def within(self, least: float, most: float) -> Self:
        """Cut the interval to what is possible, unless the estimate itself is not."""
        if self.limits is None or not least <= self.estimate <= most:
            return self
        return self.but(low=max(self.limits[0], least), high=min(self.limits[1], most))


class Effect(Value):
    """The value of always taking `action`, minus that of always taking `versus`."""

    action: str
    versus: str

    def against(self, reference: str) -> Effect:
        """Return the effect turned round, if its `action` is the reference."""
        if self.action != reference:
            return self
        low, high = (0.0 - end for end in self.limits[::-1]) if self.limits else (None, None)
        return self.but(action=self.versus, versus=self.action, estimate=0.0 - self.estimate, low=low, high=high)


class AtBudget(Value):
    """The gain over giving everyone the reference, if at most a share of the cases may get anything else."""

    budget: float
    share: float  # that does get something else


class AtDose(Value):
    dose: float


class AtOdds(Value):
    """The improvement's bounds, if what is hidden can multiply the odds of an action by so much."""

    odds: float
    least: float  # `low` and `high` add the sampling error to these
    most: float


class Bounds(Part):
    low: float
    high: float


class Edge(Part):
    cause: str
    effect: str
    strength: float
    stability: float


class Errors(Part):
    """A measurement's root-mean-square error one step ahead."""

    model: float
    nothing_changes: float


class Check(Part):
    name: str
    passed: bool
    detail: str


class Reproduced(Part):
    """Evenly spaced quantiles of one quantity, in held-out episodes and in the model's under the same behaviour."""

    what: str
    observed: tuple[float, ...]
    model: tuple[float, ...]


class TableRow(Part):
    when: str
    action: str


class Subgroup(Part):
    when: str
    share: float
    cases: int
    trial_cases: int
    action: str  # what the policy mostly does there
    action_share: float
    effect: Effect


class Benefit(Part):
    """The effect that a model predicted for some cases that it had not seen, and what the trial shows there."""

    predicted: float
    observed: Effect


class Overruling(Part):
    """The rule that keeps the decision maker's intended action, but where the other is surely better."""

    shares: dict[str, float]  # of all cases, those in which each intention is overruled
    value: Value
    improvement: Value


class Outside(Part):
    """The part of the log that the trial did not enrol."""

    share: float
    who: tuple[str, ...]


class Sensitivity(Part):
    """How much hidden confounding the advice can bear. Every strength is an odds ratio."""

    flips_at: float
    if_nothing_is_hidden: Advice
    bounds: Many[AtOdds]
    columns: dict[str, float]  # the strength of each recorded column, were it hidden


class Balance(Part):
    """The largest gap between two actions' cases in a column, in its standard deviations."""

    column: str
    before: float
    after: float


class Overlap(Part):
    action: str
    cases: int
    effective: float  # so many equally weighted cases are worth as much
    chances: tuple[float, float, float]  # of the action: the 5th, 50th and 95th percentile over all cases


class Survival(Part):
    """For each action, the share that has not had the event by each time."""

    times: Many[float]
    shares: dict[str, Many[float]]


class Stage(Part):
    """One decision of a few. Its effects are among those who reached it, with the policy followed afterwards."""

    cases: int
    shares: dict[str, float]  # of the actions that the policy takes
    effects: Many[Effect]
    modifiers: dict[str, float]
    policy_table: Many[TableRow]


class DataRead(Part):
    log_episodes: int
    trial_episodes: int
    steps: int
    observations: dict[str, str]
    actions: dict[str, str]
    reward: str | None


class Adaptation(Part):
    """One-step errors at a new site, in units of the measurements' scatter."""

    error: float
    error_before: float  # of the most similar of the fitted sites
    predicts_better: bool
    kept_policy: bool


class WarmStart(Part):
    """Training in the true task, from a fit's policy and from scratch. Each dict has a value for both."""

    model_config = ConfigDict(alias_generator=lambda name: name.removesuffix("_"), validate_by_name=True)

    curves: dict[str, Curve]
    goal: float
    return_: float  # of the warm start's best checkpoint
    steps_to_goal: dict[str, int | None]  # every real step until a checkpoint had scored the goal
    training_steps_to_goal: dict[str, int | None] | None = None  # less those that only scored checkpoints
    real_steps: dict[str, int] | None = None  # every real step to the end


class Estimates(Part):
    """The values of the policy, and in `actions` of always taking each action."""

    meaning: str | None = None  # how the method takes the data, in a few words
    policy: Value | None = None
    actions: dict[str, Value] | None = None
    effects: tuple[Effect, ...] | None = None

    def against(self, reference: str) -> Self:
        """Put the effects against the reference first."""
        turned = [each.against(reference) for each in self.effects or ()]
        return self.but(effects=sorted(turned, key=lambda each: each.versus != reference)) if turned else self


class Advised(Part):
    """How the policy compares with today's practice."""

    advice: Advice | None = None
    status_quo: Value | None = None
    improvement: Value | None = None
    trial_value: Value | None = None  # the policy's doubly robust estimate, where a trial gives one
    over_reference: Effect | None = None  # with no log, how much better the policy is than the reference arm
    may_be_a_tie: bool = False  # a log helped to find the policy, and the trial has not shown that any action matters
    possible: Bounds | None = None  # the least and the greatest return that the data's rewards allow
    returns_seen: Bounds | None = None  # the least and the greatest that an episode had


class Checked(Part):
    """How far the data bear the model out."""

    checks: Many[Check] | None = None
    reproduction: Many[Reproduced] | None = None
    warnings: Many[str] = ()


class Compared(Part):
    """How the policy compares with fixed actions, and what log and trial say apart."""

    verdict: Verdict | None = None
    chance_best: float | None = None
    more_trial_episodes: int | None = None
    mismatches: tuple[str, ...] | None = None
    verdict_of_trial: Verdict | None = None
    baselines: dict[str, Estimates] | None = None
    bounds: dict[str, Bounds] | None = None


class Explained(Part):
    """What the policy does, and for whom."""

    policy_table: Many[TableRow] | None = None
    subgroups: Many[Subgroup] | None = None
    modifiers: dict[str, float] | None = None  # how far the effect typically moves with each column that matters
    by_benefit: Many[Benefit] | None = None
    overruling: Overruling | None = None
    outside_trial: Outside | None = None


class Studied(Part):
    """What one kind of study adds."""

    follow_up: float | None = None
    survival: Survival | None = None
    compliers: Effect | None = None
    complier_share: Value | None = None
    gain_curve: Many[AtBudget] | None = None
    rule: str | None = None
    rule_gives_up: Value | None = None  # against the policy that uses every column freely
    response_curve: Many[AtDose] | None = None
    stages: Many[Stage] | None = None
    sensitivity: Sensitivity | None = None
    balance: Many[Balance] | None = None
    overlap: Many[Overlap] | None = None


class Plant(Part):
    """What a structural model shows of a system, and of a new site."""

    edges: tuple[tuple[str, str], ...] | None = None
    edge_details: tuple[Edge, ...] | None = None
    heldout_error: dict[str, Errors] | None = None
    random_return: float | None = None
    violations: Value | None = None  # the share of the policy's episodes that break a limit of `--keep-within`
    violations_today: float | None = None
    closed_loop: Mapping[str, Many[float]] | None = None  # some columns of one episode of the policy, in the model
    embedding: tuple[float, ...] | None = None
    adaptation: Adaptation | None = None
    warm_start: WarmStart | None = None


class Provenance(Part):
    """How the fit came about."""

    method: str = ""
    chosen: dict[str, JsonValue] | None = None  # what was chosen from the data
    curves: dict[str, Curve] | None = None
    source: str | None = None  # where the values come from, in a sentence
    evidence: str = "trial"  # what the unconfounded rows are called: "log" or "data" where a log was declared so
    assumptions: tuple[str, ...] | None = None
    horizon: int | None = None
    minimise: bool | None = None
    level: float | None = None
    data: DataRead | None = None
    extra: dict[str, JsonValue] | None = None  # a plug-in's own


class Findings(Provenance, Plant, Studied, Explained, Compared, Checked, Advised, Estimates):
    """All the parts, side by side. A method gives those that it knows, and the advice and the facts are added."""

    @classmethod
    def of(cls, *parts: Part | None) -> Findings:
        """Join parts. Checks, warnings and what was chosen add up, and otherwise the last to set a field wins."""
        fields: dict[str, Any] = {}
        for part in filter(None, parts):
            own = {name: getattr(part, name) for name in part.model_fields_set}
            for name in ("checks", "warnings"):
                if name in own and fields.get(name):
                    own[name] = tuple(dict.fromkeys((*fields[name], *(own[name] or ()))))
            if "chosen" in own and fields.get("chosen"):
                own["chosen"] = fields["chosen"] | (own["chosen"] or {})
            fields |= own
        return cls(**fields)

    @property
    def estimates(self) -> Estimates:
        return Estimates(
            **{name: getattr(self, name) for name in Estimates.model_fields.keys() & self.model_fields_set}
        )

    def to_json(self) -> dict[str, Any]:
        found = self.model_dump(mode="json", exclude_defaults=True, by_alias=True)
        return {"method": self.method, **found, "warnings": list(self.warnings)}

    @classmethod
    def from_json(cls, summary: Mapping[str, Any]) -> Findings:
        return cls.model_validate(summary, extra="ignore")


def signed(curve: Curve, sign: int) -> Curve:
    """Turn a learner's scores, which it maximises, into the reward's own sign."""
    return tuple((steps, sign * score) for steps, score in curve)
