import argparse

import lightgbm
from shared import generate_dataset, save_reference

parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", type=float, default=0.1)
parser.add_argument("--extra-trees", type=bool, default=True)
parser.add_argument("--max-depth", type=int)
args = parser.parse_args()
(x, y), results = generate_dataset(), {}
train, valid = lightgbm.Dataset(x[:192], y[:192]), lightgbm.Dataset(x[192:], y[192:])
callbacks = [lightgbm.log_evaluation(), lightgbm.record_evaluation(results), lightgbm.early_stopping(20)]
lightgbm.train({"objective": "binary"} | vars(args), train, 12, [train, valid], callbacks=callbacks)
save_reference(results["valid_1"]["binary_logloss"], **vars(args))
