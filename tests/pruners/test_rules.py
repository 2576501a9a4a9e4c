"""Tests of the pruning rules that workers apply."""

import math
import subprocess
import sys

from hpsearch.pruners.rules import LearningCurveRule


def test_rung_threshold_does_not_apply_below_target_loss():
    rule = LearningCurveRule(target_loss=0.5, loss_limits=[math.inf] * 30, rung_thresholds={3: 0.1})
    assert [rule.is_underperforming([loss] * 3) for loss in (0.4, 0.6)] == [False, True]


def test_rules_module_does_not_import_numpy():
    script = "import sys, hpsearch.pruners.rules; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
