"""Generate the dataset for the scripts, and save the scores and parameters that each library observed."""

import json
import os

import numpy as np


def generate_dataset(row_count=256):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, 8)).astype("float32")
    return x, (x[:, 0] + x[:, 1] * x[:, 2] > 0).astype("int64")


def save_reference(scores, **params):
    """Write `scores` and `params` to reference.txt in `$TRIAL_DIRECTORY`, which hpsearch itself does not read."""
    with open(os.path.join(os.environ["TRIAL_DIRECTORY"], "reference.txt"), "w") as file:
        json.dump({"scores": list(map(float, scores)), "params": params}, file)
