"""One step of a policy as an ONNX model. docs/deployment.md describes its inputs, outputs and metadata."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from onnx import helper

from rayca.core.types import Column
from rayca.errors import InputError
from rayca.onnx_export.filters import traced
from rayca.onnx_export.graph import Graph, Node, joined
from rayca.onnx_export.rules import chosen
from rayca.policies.policy import Policy

_OPSET, _IR_VERSION = 18, 8


@np.errstate(all="ignore")  # the sample values mean nothing
def as_onnx(policy: Policy | None) -> bytes:
    """The memory is the number of steps taken, the last action, and the filter's own. So it begins as zeros."""
    if policy is None or type(policy) is not Policy:
        raise InputError("only a fit's own policy can be exported: a plan draws at random.\nName the folder of a fit.")
    schema, graph, history = policy.schema, Graph(), traced(policy.filter)
    width, acts = len(schema.observations), len(schema.actions)
    size = 1 + acts + policy.filter.start(np.zeros((1, width))).shape[1]
    inputs = [
        Node(graph, name, np.zeros(count)) for name, count in (("observation", width), ("reward", 1), ("memory", size))
    ]
    observation, reward, memory = inputs
    steps = memory[0]
    kept = (
        history.start(observation)
        if policy.horizon == 1
        else graph.either(
            steps < 0.5,
            lambda: history.start(observation),
            lambda: history.update(memory[1 + acts :], memory[1 : 1 + acts], observation, reward),
        )
    )
    left = (steps < policy.horizon).where(policy.horizon - steps, policy.horizon)
    action = chosen(policy.rule, history.features(kept), left)
    results = {"action": action, "next_memory": joined(steps + 1, action, kept)}
    outputs = [graph.node("Identity", [node], node.sample, name) for name, node in results.items()]
    described = ([each.described() for each in nodes] for nodes in (inputs, outputs))
    constants = [each for each in graph.constants.values() if each.name in graph.used]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", *described, initializer=constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="rayca",
        producer_version=version("rayca"),
    )
    about = {"observations": _columns(schema.observations), "actions": _columns(schema.actions)}
    facts = about | {"horizon": policy.horizon, "stride": policy.stride, "memory_size": size}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model.SerializeToString()


def _columns(columns: Sequence[Column]) -> list[dict[str, object]]:
    return [{"name": column.name, "labels": column.labels} for column in columns]
