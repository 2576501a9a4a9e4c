"""Test the pandas and notebook representations of a `Result`."""

import hpsearch
from tests.helpers import UNIT_RANGE

CONFIG = {"name": "lab", "goal": "minimize", "metric": "loss", "space": {"x": UNIT_RANGE, "y": UNIT_RANGE}}


def test_result_converts_to_frame_and_escaped_html():
    study = hpsearch.Study(CONFIG | {"space": {"x": UNIT_RANGE, "tag": ["<b>", "<i>"]}})
    for score in (3, 1, 2):
        study.tell(study.ask(), score)
    frame, html = study.result().to_frame(), study.result()._repr_html_()
    assert (frame.trial.tolist(), frame.score.tolist(), frame.x.dtype) == ([2, 3, 1], [1, 2, 3], float)
    assert "<td>&lt;i&gt;</td>" in html and "<i>" not in html
