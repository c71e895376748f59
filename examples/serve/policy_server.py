"""Serve an exported policy over HTTP with Ray Serve. It needs `ray[serve]` and `onnxruntime`, and no rayca.

    serve run policy_server:application path=policy.onnx

POST {"observation": {"column": value}, "reward": 0, "memory": [...]}, and leave out the memory at an episode's start.
The answer has the action and the next memory. The server keeps nothing, so any replica can take any step.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse


@serve.deployment
class PolicyServer:
    def __init__(self, model: bytes) -> None:
        self.runtime = onnxruntime.InferenceSession(model)
        self.about = {key: json.loads(text) for key, text in self.runtime.get_modelmeta().custom_metadata_map.items()}

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            return JSONResponse(self.act(await request.json()))
        except (KeyError, TypeError, ValueError) as error:
            return JSONResponse({"error": f"a value is missing or unknown: {error}"}, status_code=400)

    def act(self, step: Mapping[str, Any]) -> dict[str, Any]:
        cells = [(step["observation"][each["name"]], each["labels"]) for each in self.about["observations"]]
        inputs = {
            "observation": [labels.index(cell) if labels and cell is not None else cell for cell, labels in cells],
            "reward": [step.get("reward")],
            "memory": np.reshape(step.get("memory", [0] * self.about["memory_size"]), self.about["memory_size"]),
        }
        action, memory = self.runtime.run(None, {name: np.array(each, dtype=float) for name, each in inputs.items()})
        chosen = zip(self.about["actions"], action.tolist(), strict=True)
        return {
            "action": {each["name"]: each["labels"][int(value)] if each["labels"] else value for each, value in chosen},
            "memory": [None if np.isnan(value) else value for value in memory.tolist()],
        }


def application(arguments: Mapping[str, str]) -> serve.Application:
    return PolicyServer.bind(Path(arguments["path"]).read_bytes())
