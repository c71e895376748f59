"""A structural model in torch, so that a controller can learn from its gradients."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rayca.core.torch_backend import Backend
from rayca.core.torch_training import frozen
from rayca.core.types import Array
from rayca.methods.structural.caution import CLOUD_WEIGHT, Caution
from rayca.methods.structural.model.formulas import step_formula
from rayca.methods.structural.model.mechanisms import LOG_SCALE_LIMIT, LocationScale
from rayca.methods.structural.model.model import StructuralModel
from rayca.methods.structural.model.transitions import Transitions
from rayca.policies.greedy import Standardised

_POOL = 2**14


class SmoothModel:
    """A state is the model's, followed by the filter's estimate of the embedding. Every action is an amount."""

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
        self.linear, self.spread = tensor(dynamics.linear), tensor(dynamics.scale)
        self.within = None if dynamics.within is None else tensor(dynamics.within).unbind()
        self.bounds = [tensor(dynamics.bounded(np.full((1, self.width), end))) for end in (-np.inf, np.inf)]
        self.bulk, self.bulk_width = tensor(dynamics.bulk), tensor(dynamics.widths(of_bulk=True))
        self.seen_centre, self.seen_scale = tensor(scaled.centre), tensor(scaled.scale)
        self.mechanism, self.reward, self.ending = (
            each and frozen(each, backend) for each in (mechanism.network, outcomes.reward, outcomes.termination)
        )
        self.reward_formula, self.ending_formula = (
            text and step_formula(text, self.model.schema, torch)
            for text in (outcomes.reward_formula, outcomes.terminate_when)
        )
        self.final = outcomes.final and outcomes.final.reward and frozen(outcomes.final.reward, backend)
        self.angles = dynamics.angles and (tensor(dynamics.angles.middle), tensor(dynamics.angles.turn))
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
        return self._tensor(np.hstack([rows.state, embedding, estimate]))

    def logged(self) -> tuple[Tensor, Tensor]:
        embedding = self.model.dynamics.embeddings[self.rows.domain]
        return self._tensor(np.hstack([self.rows.state, embedding, embedding])), self._tensor(self.rows.action)

    def _parts(self, state: Tensor) -> tuple[Tensor, ...]:
        if not self.size:  # a split would cost the gradient as much as a layer does
            return state, state[:, :0], state[:, :0]
        return state.split([state.shape[1] - 2 * self.size, self.size, self.size], dim=1)

    def features(self, state: Tensor) -> Tensor:
        return (
            (torch.cat(self._parts(state)[::2], dim=1) if self.size else state) - self.seen_centre
        ) / self.seen_scale

    def _inputs(self, own: Tensor, action: Tensor) -> Tensor:
        return (torch.cat([own, action], dim=1) - self.centre) / self.scale

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        own, embedding, estimate = self._parts(state)
        seen = self._following(self._inputs(own, action), embedding)
        if own.shape[1] > self.width:
            earlier = own[:, self.width : -self.width - action.shape[1]]
            seen = torch.cat([seen, seen - own[:, : self.width], action, earlier], dim=1)
        return torch.cat([seen, embedding, estimate], dim=1) if self.size else seen

    def outcomes(self, state: Tensor, action: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        inputs, seen = self._inputs(own := self._parts(state)[0], action), following[:, : self.width]
        reward, going_on = self._consequences(own, action, inputs, seen)
        return self.sign * reward - self._charge(inputs, seen), going_on

    def _following(self, inputs: Tensor, embedding: Tensor) -> Tensor:
        assert self.mechanism
        heads = self.mechanism(inputs.clamp(*self.within) if self.within else inputs).unflatten(2, (2, -1))
        mixed = heads[..., 0] + (heads[..., 1:] * embedding[:, None]).sum(dim=3) if self.size else heads[..., 0]
        first = int(self.backend.rng.integers(_POOL - len(inputs)))
        drawn = slice(first, first + len(inputs))
        noise = (LOG_SCALE_LIMIT * (mixed[..., 1].detach().T / LOG_SCALE_LIMIT).tanh()).exp() * self.noise[drawn]
        seen = torch.addmm(self.linear[-1], inputs, self.linear[:-1]) + self.spread * (mixed[..., 0].T + noise)
        if self.angles:
            middle, turn = self.angles
            seen = seen - turn * ((seen.detach() - middle) / torch.where(turn > 0, turn, torch.inf)).round()
        if self.jumped is not None:
            seen = torch.where(self.jumped[drawn].isnan(), seen, self.jumped[drawn])
        return seen.clamp(*self.bounds)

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
