"""Define the names of the files in a run directory."""

from pathlib import Path

RUNS_DIRECTORY = Path("runs")
MANIFEST_FILE = "run.json"
JOURNAL_FILE = "journal.jsonl"
LOCK_FILE = "hpsearch.lock"
CONFIG_FILE = "config.yaml"
INVENTORY_FILE = "artifacts.jsonl"
CLAIMS_DIRECTORY = "claims"
MODEL_FILE = "model.npz"
NEXT_MODEL_FILE = "next-model.npz"  # A new final model has this name until the journal has recorded its hash.
BEST_CONFIG_FILE = "best.yaml"
RANKING_FILE = "ranking.csv"
LOG_FILE = "log.txt"
CURVE_FILE = "curve.csv"
PREDICTIONS_FILE = "predictions.npz"  # the out-of-fold predictions of a trial, for ensemble selection
