"""The sepsis simulator of Oberst and Sontag (ICML 2019), as tables. Glucose and diabetes are not recorded."""

from __future__ import annotations

from itertools import product

import numpy as np

from rayca.core.types import Array, Column, Schema
from rayca.tasks.chain import Chain, by_state
from rayca.tasks.task import Task, simulator_task

_LEVELS = ("low", "normal", "high")
_TREATMENTS = ("antibiotics", "ventilation", "vasopressors")
_SWITCHES = list(product((0, 1), repeat=3))
_NAMES = tuple("+".join(name for name, on in zip(_TREATMENTS, each, strict=True) if on) or "none" for each in _SWITCHES)
_SCHEMA = Schema(
    (Column("obs_heart_rate", _LEVELS), Column("obs_pressure", _LEVELS), Column("obs_oxygen", _LEVELS[:2])),
    (Column("action", _NAMES),),
)
_SHAPE = (2, 8, 3, 3, 2, 5)  # diabetes, the last action, heart rate, pressure, oxygen, glucose
_NORMAL, _HORIZON, _LAPSES = (1, 1, 1, 2), 20, 0.15
_FIRST_GLUCOSE = (0.05, 0.15, 0.6, 0.15, 0.05), (0.01, 0.05, 0.15, 0.6, 0.19)


def _moves(size: int, chances: dict[tuple[int, int], float]) -> Array:
    """Return a sign's transition matrix, from the chances of the moves that change it."""
    table = np.zeros((size, size))
    for cell, chance in chances.items():
        table[cell] = chance
    return table + np.diag(1 - table.sum(axis=1))


def _drift(size: int, down: float, up: float) -> Array:
    return _moves(size, {(at + 1, at): down for at in range(size - 1)} | {(at, at + 1): up for at in range(size - 1)})


def _signs(diabetic: int, before: tuple[int, ...], now: tuple[int, ...]) -> Array:
    """Return the four signs' joint transition matrix. A treatment acts while it is on, and when it is withdrawn."""

    def effect(treatment: int, on: Array, withdrawn: Array) -> Array | None:
        return on if now[treatment] else withdrawn if before[treatment] else None

    raised = _moves(3, {(0, 1): 0.5, (0, 2): 0.4, (1, 2): 0.9}) if diabetic else _drift(3, 0, 0.7)
    antibiotics = effect(0, _moves(3, {(2, 1): 0.5}), _moves(3, {(1, 2): 0.1}))
    ventilation = effect(1, _drift(2, 0, 0.7), _drift(2, 0.1, 0))
    vasopressors = effect(2, raised, _drift(3, 0.05 if diabetic else 0.1, 0))

    def sign(size: int, *effects: Array | None) -> Array:
        acting = [each for each in effects if each is not None]
        return np.linalg.multi_dot([np.eye(size), *acting]) if acting else _drift(size, 0.1, 0.1)

    wander = 0.3 if diabetic else 0.1
    glucose = _drift(5, 0, 0.5 * diabetic) if now[2] else _drift(5, wander, wander)
    return np.kron(
        np.kron(sign(3, antibiotics), sign(3, antibiotics, vasopressors)), np.kron(sign(2, ventilation), glucose)
    )


def sepsis() -> Task:
    """The expert `doctor` sees everything, and acts best but for 15% of the time, when it acts at random."""
    diabetic, last, *signs = np.indices(_SHAPE).reshape(len(_SHAPE), -1)
    abnormal = (np.transpose(signs) != _NORMAL).sum(axis=1)
    reward = 1.0 * ((abnormal == 0) & (last == 0)) - (abnormal >= 3)
    transition = np.zeros((2, 8, 90, 8, 2, 8, 90), dtype=np.float32)
    for kind, before, now in product(range(2), range(8), range(8)):
        transition[kind, before, :, now, kind, now] = _signs(kind, _SWITCHES[before], _SWITCHES[now])
    usual = np.array([0.25, 0.5, 0.25])
    initial = np.where(diabetic, 0.2, 0.8) * (last == 0) * (reward == 0) * usual[signs[0]] * usual[signs[1]]
    initial *= np.where(signs[2], 0.8, 0.2) * np.array(_FIRST_GLUCOSE)[diabetic, signs[3]]
    tables = initial, transition.reshape(len(reward), 8, -1), reward, reward != 0
    chain = Chain(_SCHEMA, _HORIZON, *tables, np.transpose(signs[:3]).astype(float))
    doctor = (1 - _LAPSES) * np.eye(8)[chain.best_actions()] + _LAPSES / 8
    return simulator_task(chain, experts={"doctor": by_state(doctor)})
