"""Tune callbacks that tests listen and meddle with. Tune copies a callback, so what they learn is kept on the class."""

import psutil
from ray import tune


class Heard(tune.Callback):
    results = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results.append(dict(result))


class KillsOnce(Heard):
    """Kills the worker of the first trial that has saved three checkpoints."""

    victim = None

    def on_trial_save(self, iteration, trials, trial, **info):
        if KillsOnce.victim is None and trial.last_result["training_iteration"] == 3:
            KillsOnce.victim = trial.trial_id, trial.last_result["pid"]
            psutil.Process(trial.last_result["pid"]).kill()

    @classmethod
    def killed_trial(cls):
        """Return its results from the worker that was killed, and from the next."""
        trial, worker = cls.victim
        own = [each for each in cls.results if each["trial_id"] == trial]
        return [each for each in own if each["pid"] == worker], [each for each in own if each["pid"] != worker]
