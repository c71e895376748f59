"""A structural model in torch, so that a controller can learn from its gradients."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rayca.core.torch_backend import Backend
from rayca.core.torch_mlps import Mlps
from rayca.core.types import Array
from rayca.methods.structural.caution import CLOUD_WEIGHT, Caution
from rayca.methods.structural.model.formulas import step_formula
from rayca.methods.structural.model.mechanisms import LOG_SCALE_LIMIT, LocationScale
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.policies.greedy import Standardised
from rayca.policies.steering import PullBack

_POOL = 2**14


class SmoothModel:
    """A state is the filter's features, which end in its estimate of the embedding, and then the true embedding.

    Every action is an amount.
    """

    def __init__(
        self, caution: Caution, rows: Transitions, scaled: Standardised, sign: int, doubt: float, backend: Backend
    ) -> None:
        """`doubt` is how far the filter's estimate typically lies from the embedding."""
        self.model: StructuralModel = caution.model
        self.caution, self.rows, self.sign, self.doubt, self.backend = caution, rows, sign, doubt, backend
        dynamics, outcomes, tensor = self.model.dynamics, self.model.outcomes, self._tensor
        mechanism, self.width, self.size = dynamics.mechanism, len(dynamics.low), dynamics.embeddings.shape[1]
        assert isinstance(mechanism, LocationScale)
        self.centre, self.scale = tensor(dynamics.inputs.centre), tensor(dynamics.inputs.scale)
        self.slopes, self.intercept, self.spread = map(
            tensor, (dynamics.linear[:-1], dynamics.linear[-1], dynamics.scale)
        )
        self.within = None if dynamics.within is None else tensor(dynamics.within).unbind()
        self.bounds = [tensor(dynamics.bounded(np.full((1, self.width), end))) for end in (-np.inf, np.inf)]
        self.bulk, self.bulk_width = tensor(dynamics.bulk), tensor(dynamics.widths(of_bulk=True))
        self.seen_centre, self.seen_scale = tensor(scaled.centre), tensor(scaled.scale)
        self.own, self.mechanism = dynamics.inputs.width, Mlps.of(mechanism.network, backend)
        self.reward, self.ending = (each and Mlps.of(each, backend) for each in (outcomes.reward, outcomes.termination))
        self.reward_formula, self.ending_formula = (
            text and step_formula(text, self.model.schema, torch)
            for text in (outcomes.reward_formula, outcomes.terminate_when)
        )
        self.final = outcomes.final and outcomes.final.reward and Mlps.of(outcomes.final.reward, backend)
        self.angles = dynamics.angles and (tensor(dynamics.angles.middle), tensor(dynamics.angles.turn))
        self.circles = dynamics.circles and (backend.tensor(dynamics.circles.partners), tensor(dynamics.circles.radii))
        self.limits = caution.limits and [tensor(each) for each in caution.limits[:2]]
        self.noise = tensor(mechanism.draw_noise(_POOL, backend.rng))
        jumped = dynamics.jumps(np.full((_POOL, self.width), np.nan), backend.rng) if dynamics.jumps else None
        self.jumped = None if jumped is None else tensor(jumped)
        self.cloud = [tensor(each) for each in caution.cloud] if caution.cloud else None

    def _tensor(self, values: Array) -> Tensor:
        return self.backend.tensor(np.asarray(values, dtype=float))

    def starts(self, count: int) -> Tensor:
        rng = self.backend.rng
        rows = self.rows.select(rng.integers(len(self.rows), size=count))
        embedding = self.model.reaching(self.model.dynamics.embeddings[rows.domain], rng)
        estimate = embedding + self.doubt * rng.standard_normal(embedding.shape)
        return self._tensor(np.hstack([rows.state, estimate, embedding]))

    def logged(self) -> tuple[Tensor, Tensor]:
        embedding = self.model.dynamics.embeddings[self.rows.domain]
        return self._tensor(np.hstack([self.rows.state, embedding, embedding])), self._tensor(self.rows.action)

    def features(self, state: Tensor) -> Tensor:
        return ((state[:, : -self.size] if self.size else state) - self.seen_centre) / self.seen_scale

    def of_state(self, of_features: Tensor) -> Tensor:
        return _widened(of_features / self.seen_scale, self.size)

    def _inputs(self, own: Tensor, action: Tensor) -> Tensor:
        return (torch.cat([own, action], dim=1) - self.centre) / self.scale

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, PullBack]:
        """Nothing moves an embedding, so its slopes are left at zero."""
        (own, fixed), width, actions = state.tensor_split([self.own], dim=1), self.width, action.shape[1]
        seen, of_inputs = self._following(self._inputs(own, action), fixed[:, self.size :])
        aged = slice(width, -width - actions)  # the part of a history that the next step still has
        history = [seen - own[:, :width], action, own[:, aged]] if self.own > width else []

        def pull_back(slope: Tensor) -> tuple[Tensor, Tensor]:
            of_seen, *later = slope.split([each.shape[1] for each in (seen, *history, fixed)], dim=1)
            both = of_inputs(of_seen + later[0] if history else of_seen) / self.scale
            of_own, of_action = both.tensor_split([self.own], dim=1)
            if history:
                of_own[:, :width].sub_(later[0])
                of_action.add_(later[1])
                of_own[:, aged].add_(later[2])
            return _widened(of_own, 2 * self.size), of_action

        return torch.cat([seen, *history, fixed], dim=1), pull_back

    def outcomes(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        inputs, seen = self._inputs(own := state[:, : self.own], action), following[:, : self.width]
        reward, going_on = self._consequences(own, action, inputs, seen)
        return self.sign * reward - self._charge(inputs, seen), going_on

    def _following(self, inputs: Tensor, embedding: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Return the next observation, and what turns a slope in it into one in the inputs. The noise has none."""
        near = inputs.clamp(*self.within) if self.within else inputs
        trace, shares = self.mechanism.traced(near), pad(embedding, (1, 0), value=1.0)
        heads = (trace.outputs.unflatten(2, (2, -1)) * shares[:, None]).sum(dim=3) if self.size else trace.outputs
        location, log_scale = heads.permute(2, 1, 0).unbind()
        first = int(self.backend.rng.integers(_POOL - inputs.shape[0]))
        drawn = slice(first, first + inputs.shape[0])
        scale = (log_scale.detach() / LOG_SCALE_LIMIT).tanh_().mul_(LOG_SCALE_LIMIT).exp_()
        free = self.intercept.addmm(inputs, self.slopes).addcmul_(
            self.spread, location.addcmul(scale, self.noise[drawn])
        )
        free, of_unrounded = _on_circles(free, *self.circles) if self.circles else (free, lambda slope: slope)
        if self.angles:
            middle, turn = self.angles
            free = free - turn * ((free.detach() - middle) / torch.where(turn > 0, turn, torch.inf)).round()
        seen = free if self.jumped is None else torch.where(self.jumped[drawn].isnan(), free, self.jumped[drawn])
        seen = seen.clamp(*self.bounds)

        def of_inputs(of_seen: Tensor) -> Tensor:
            of_free = of_unrounded(of_seen * (seen == free))
            of_heads = _widened((of_free * self.spread).T[..., None] * shares, 1 + self.size)
            return (self.mechanism.pulled_back(trace, of_heads) * (near == inputs)).addmm_(of_free, self.slopes.T)

        return seen, of_inputs

    def _consequences(self, own: Tensor, action: Tensor, inputs: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        outcomes, width, nothing = self.model.outcomes, self.width, torch.zeros_like(seen[:, 0])
        transition = torch.cat([inputs, (seen - self.centre[:width]) / self.scale[:width]], dim=1)
        reward = outcomes.reward_centre + (
            outcomes.reward_scale * self.reward(transition)[0, :, 0] if self.reward else nothing
        )
        going_on = (-self.ending(transition)[0, :, 0]).sigmoid() if self.ending else nothing + 1
        if self.reward_formula or self.ending_formula:
            last = own[:, 2 * width : 2 * width + action.shape[1]] if own.shape[1] > width else action
            table = torch.cat([seen, action, own[:, :width], last], dim=1)
            if self.ending_formula:
                going_on = going_on * (self.ending_formula.unchecked(table) == 0)
            if self.reward_formula:
                reward = nothing + self.reward_formula.unchecked(table)
                return torch.where(reward.isfinite(), reward, outcomes.worst_reward), going_on
        if outcomes.reward_range is not None:  # nothing is paid beyond the data's best, but the worst keeps its slope
            low, high = outcomes.reward_range.tolist()
            reward = reward.clamp(max=high) if self.sign > 0 else reward.clamp(min=low)
        if final := outcomes.final:
            paid = final.reward_centre + final.reward_scale * (
                self.final(transition)[0, :, 0] if self.final else nothing
            )
            paid = paid if final.reward_range is None else paid.clamp(*final.reward_range.tolist())
            reward = torch.lerp(paid, reward, going_on)
        return reward, going_on

    def _charge(self, inputs: Tensor, seen: Tensor) -> Tensor:
        """As `Caution` charges."""
        outside = (torch.maximum(self.bulk[0] - seen, seen - self.bulk[1]).relu() / self.bulk_width).amax(dim=1) / 2
        if self.cloud:
            centres, whitening, limit = self.cloud
            distances = ((inputs - centres[:, None]) @ whitening).square().sum(dim=2).amin(dim=0)
            outside = outside + CLOUD_WEIGHT * ((distances + 1e-9).sqrt() / limit - 1).relu()
        charge = self.caution.price * outside.clamp(max=1)
        if self.caution.limits and self.limits:
            (low, high), margin = self.limits
            beyond = (torch.maximum(low - seen, seen - high) / margin + 1).relu()
            charge = charge + self.caution.limits.price * beyond.log1p().sum(dim=1)
        return charge


def _widened(values: Tensor, zeros: int) -> Tensor:
    return pad(values, (0, zeros)) if zeros else values


def _on_circles(values: Tensor, partners: Tensor, radii: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """As `Circles` moves them. Only the slope along a circle passes back."""
    paired = radii > 0
    inverse = values.hypot(values.index_select(1, partners)).clamp(min=1e-30).reciprocal()
    outwards, factor = values * inverse * paired, torch.where(paired, radii * inverse, 1.0)

    def pulled_back(slope: Tensor) -> Tensor:
        radial = slope * outwards
        return factor * slope.addcmul(outwards, radial + radial.index_select(1, partners), value=-1)

    return values * factor, pulled_back
