"""Training BiCCGAN (Eq. 5 of the paper), and the GANs that are BiCCGAN with parts switched off."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from rayca.core.torch_backend import Backend, to_numpy
from rayca.core.torch_course import Watch
from rayca.core.torch_mlps import MaskedMlps
from rayca.core.torch_training import Optimiser, diverged
from rayca.core.types import Array
from rayca.methods.structural.model.likelihood import gated
from rayca.methods.structural.model.mechanisms import Adversarial, at_embedding
from rayca.methods.structural.model.problem import DECAY_ROWS, DomainEmbedding, MechanismSettings, Problem, Trained

_HIDDEN, _BATCH = 32, 128


class _Game:
    """A generator, an encoder and a discriminator for each effect. Values and noise are (effects, batch)."""

    def __init__(self, problem: Problem, settings: MechanismSettings, backend: Backend) -> None:
        self.settings, self.backend = settings, backend
        self.embedding = DomainEmbedding(problem, backend)
        own = np.ones((len(problem.mask), 1), dtype=bool)
        given = np.hstack([problem.mask, np.repeat(problem.shifts[:, None], self.embedding.size, axis=1)])
        self.two_way = settings.mechanism == "bigan"
        self.generator = MaskedMlps(
            backend, np.hstack([problem.mask, own]), (_HIDDEN, 1 + self.embedding.size), skip=True
        )
        self.encoder = MaskedMlps(
            backend, np.hstack([given & settings.encoder_sees_parents, own]), (_HIDDEN, 1), skip=True
        )
        self.discriminator = MaskedMlps(
            backend, np.hstack([given, own, own & self.two_way]), (_HIDDEN, _HIDDEN, 1), last_gain=1
        )
        with torch.no_grad():  # both start as the identity, and so as each other's inverse
            for network in (self.generator, self.encoder):
                assert network.skip is not None
                network.skip[:, -1, 0] = 1

    def generate(self, inputs: Tensor, embedding: Tensor, noise: Tensor) -> Tensor:
        return self.embedding.combine(self.generator(_beside(inputs, noise)), embedding)

    def losses(self, inputs: Tensor, domains: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discriminator's loss, and that of the generator and encoder."""
        settings, embedding = self.settings, self.embedding()[domains]
        given = torch.cat([inputs, embedding.detach()], dim=1)
        noise = self.backend.noise(len(real))
        fake = self.generate(inputs, embedding, noise)
        encoded = self.encoder(_beside(given, real))[..., 0] if self.two_way else noise
        both = _beside(given.repeat(2, 1), torch.cat([real, fake], dim=1), torch.cat([encoded, noise], dim=1))
        on_real, on_fake = self.discriminator(both)[..., 0].chunk(2, dim=1)
        caught = softplus(on_fake)
        if settings.alpha:
            distance = (fake - real).abs().detach()
            alpha = 1 - distance / (self.backend.largest(distance) + 1e-9)
            caught = -torch.log(1 - alpha * on_fake.sigmoid() + 1e-6)
        fooling = (softplus(on_real) + softplus(-on_fake)).mean()  # the non-saturating form of the same game
        if settings.beta:
            copy = self.generate(inputs, embedding, encoded) if settings.bias_through_encoder else fake
            fooling = fooling + settings.beta * (copy - real).square().mean()
        if settings.mean_loss:
            # Two independent samples: the product of their errors estimates the squared bias, and ignores the spread.
            other = self.generate(inputs, embedding, self.backend.noise(len(real)))
            fooling = fooling + settings.mean_loss * ((fake - real) * (other - real)).mean()
        return (softplus(-on_real) + caught).mean(), fooling

    def export(self) -> Trained:
        generator = gated(self.generator.export(), to_numpy(self.embedding.gate)[:, 0])
        encoder = self.encoder.export() if self.two_way else None
        return Adversarial(generator, encoder, np.ones(len(generator.weights[0]))), to_numpy(self.embedding())


def _beside(shared: Tensor, *own: Tensor) -> Tensor:
    return torch.cat([shared.expand(len(own[0]), -1, -1), *(each[..., None] for each in own)], dim=2)


def train_adversarial(problem: Problem, settings: MechanismSettings, backend: Backend, watch: Watch) -> Trained:
    game = _Game(problem, settings, backend)
    inputs, targets, domains = map(backend.tensor, (problem.inputs, problem.targets.T, problem.domains))
    critic = Optimiser(game.discriminator.parameters(), settings.learning_rate, settings.updates, momentum=0.5)
    makers = Optimiser(game.embedding.parameters(), settings.learning_rate, settings.updates, momentum=0.5)
    makers.add([*game.generator.parameters(), *game.encoder.parameters()], decay=DECAY_ROWS / len(problem.training))
    for update in watch.updates(settings.updates, critic.tensors + makers.tensors, backend.rng, game.export):
        critic.done = makers.done = update - 1
        rows = backend.pick(problem.training, _BATCH)
        catching, fooling = game.losses(inputs[rows], domains[rows], targets[:, rows])
        critic.differentiate(catching, keep_graph=True)
        makers.differentiate(fooling)
        makers.apply(backend)
        critic.apply(backend)
    return game.export()


def with_error(mechanism: Adversarial, embeddings: Array, problem: Problem) -> Adversarial:
    """Measure the spread of the data about the generator's mean, and refuse a generator that has run away."""
    seen, at = problem.inputs[problem.stopping], embeddings[problem.domains[problem.stopping]]
    with np.errstate(all="ignore"):
        left = problem.targets[problem.stopping] - at_embedding(mechanism.moments(seen, at)[0], at)
        error = np.sqrt((left**2).mean(axis=0))
    if not (error < 100).all():  # the linear fit that it started from has an error of about 1
        raise diverged()
    return replace(mechanism, error=error + 1e-6)
