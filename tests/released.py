"""What a program can rely on. `python -m tests.released` prints it, for `formats/released/COMMIT.json`."""

import inspect
import json
import tempfile
from pathlib import Path

import pandas as pd
import typer.main

import rayca
from rayca.cli.app import app
from rayca.experiment.run import run_keys

POMDP = "discount: 0.5\nstates: 1\nactions: 1\nobservations: 1\nT: * identity\nO: * uniform\nR: *:*:*:* 1\n"
QUICK = {"updates": 20, "learner_steps": 2000, "ensemble": 2}


def signatures():
    """Each function's parameters in order: name, kind and default."""
    functions = {name: getattr(rayca, name) for name in rayca.__all__ if inspect.isfunction(getattr(rayca, name))}
    return {
        name: [f"{each.name} {each.kind.name} {each.default!r}" for each in inspect.signature(it).parameters.values()]
        for name, it in functions.items()
    }


def flags():
    commands = typer.main.get_command(app).commands
    return {name: [flag for each in command.params for flag in each.opts] for name, command in commands.items()}


def keys():
    return {name: key.default for name, key in run_keys().items()}


def paths(value, prefix=""):
    """Return the keys of a JSON value, with those of nested objects as `outer.inner`."""
    if isinstance(value, list):
        return sorted({path for each in value for path in paths(each, prefix)})
    if not isinstance(value, dict):
        return []
    return sorted({path for key, each in value.items() for path in (prefix + key, *paths(each, f"{prefix}{key}."))})


def attributes(value):
    return sorted(name for name in dir(value) if not name.startswith("_"))


def results(folder):
    """The keys of what each command returns, and the attributes of the objects."""
    log, trial = rayca.collect("door", episodes=300, expert="noisy_good"), rayca.collect("door", episodes=12)
    plant, site = rayca.collect("var", steps=900), rayca.collect("var", steps=100, domain="far")
    tiger = rayca.collect("tiger", episodes=60, expert="noisy_good", horizon=4), rayca.collect("tiger", episodes=9)
    latent, structural = rayca.fit(log, trial), rayca.fit(trial=plant, **QUICK)
    graph = rayca.discover(plant)
    (folder / "one.pomdp").write_text(POMDP)
    config = {"task": "door", "settings": {"trial_episodes": 8}, "grid": {"method": ["no-obs", "naive"]}, "seeds": 2}
    found = {
        "check": rayca.check(log, trial),
        "fit, one decision": latent.summary,
        "fit, episodes": rayca.fit(*tiger, states=2, updates=6).summary,
        "fit, preset": rayca.fit(log, trial, preset="single", updates=6).summary,
        "fit, structural": structural.summary,
        "config of a fit": latent.config,
        "config of a structural fit": structural.config,
        "discover": graph.summary,
        "transfer, data": rayca.transfer(structural, site, learner_steps=2000).summary,
        "transfer, task": rayca.transfer(structural, task="var", target="far", learner_steps=100).summary,
        "evaluate, latent": rayca.evaluate(latent, "door"),
        "evaluate, structural": rayca.evaluate(structural, "var", episodes=10),
        "solve": rayca.solve(folder / "one.pomdp"),
        "sweep, dry": rayca.sweep(config, folder / "runs", dry_run=True),
        "sweep": rayca.sweep(config, folder / "runs", serial=True),
        "report": rayca.write_report(folder / "runs"),
    }
    objects = {
        "Fit": latent,
        "policy": latent.policy,
        "session": latent.session(),
        "latent model": latent.model,
        "structural model": structural.model,
        "Graph": graph,
        "Episodes": rayca.read(trial),
    }
    columns = {"row": list(pd.read_parquet(folder / "runs" / "results"))}
    return (
        {name: paths(each) for name, each in found.items()} | columns | {k: attributes(v) for k, v in objects.items()}
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"signatures": signatures(), "flags": flags(), "keys": keys(), "results": results(Path(scratch))}
        print(json.dumps(parts))
