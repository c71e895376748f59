"""The keys of the effects method."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from rayca.errors import InputError
from rayca.protocols.terms import TermsSettings, action_named

_NAMES_NO_TREATMENT = re.compile(r"0|false|no|n|none|nothing|control|placebo|untreated|(usual|standard)( care)?|no .*")


class EffectsSettings(TermsSettings):
    budget: float | None = Field(default=None, gt=0, le=1)
    tree: int | None = Field(default=None, ge=1, le=5)
    follow_up: float | None = Field(default=None, gt=0)

    def reference_among(self, names: Sequence[str]) -> int | None:
        """A budget needs one, and takes the only action that costs nothing, or is called a control."""
        if self.reference is not None:
            return action_named(self.reference, names)
        if self.budget is None:
            return None
        for likely in (self.charges(names) == 0, [bool(_NAMES_NO_TREATMENT.fullmatch(it.lower())) for it in names]):
            if np.sum(likely) == 1:
                return int(np.argmax(likely))
        raise InputError("--budget: it is not clear what the other cases get.\nName that action with --reference.")
