"""Define the manifest (run.json), which identifies a run by all values that affect its results."""

import json
from typing import Any

from hpsearch.core.ranking import MetricConstraint, Ranking
from hpsearch.storage.journal import encode_tagged_value
from hpsearch.storage.records.manifest import ManifestRecord

# The description of each identity key in messages to the user.
IDENTITY_KEY_DESCRIPTIONS = {
    "kind": "the objective",
    "data": "the data",
    "trainer": "the trainer's settings",
    "split_seed": "the split's seed",
    "split": "the split",
    "columns": "the reading of the columns",
    "threshold": "the decision threshold (trainer.threshold)",
    "function": "the function",
    "command": "the command",
    "space": "the space",
    "others": "the metrics",
    "mode": "the way of searching",
    "reused_from": "--from",
}


class Manifest(ManifestRecord, kw_only=True):
    @property
    def ranking(self) -> Ranking:
        secondary_objectives, metric_constraints = (self.search.get(key, ()) for key in ("others", "require"))
        return Ranking(
            self.goal,
            self.objective["score"],
            tuple(map(tuple, secondary_objectives)),
            tuple(map(MetricConstraint._make, metric_constraints)),
        )

    @property
    def identity(self) -> dict[str, Any]:
        return self.objective | self.search


def list_identity_differences(stored_identity: dict[str, Any], expected_identity: dict[str, Any]) -> list[str]:
    """Return a description of each key on which `stored_identity` differs from `expected_identity`.

    A value of None in `expected_identity` matches any stored value.
    """
    expected_identity = json.loads(json.dumps(encode_tagged_value(expected_identity)))
    return [
        IDENTITY_KEY_DESCRIPTIONS.get(key, key)
        for key, value in expected_identity.items()
        if value is not None and stored_identity.get(key) != value
    ]
