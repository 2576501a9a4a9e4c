command: python with_lightgbm.py {args}
metric: val_binary_logloss
goal: minimize
space:
  learning_rate: {min: 1e-3, max: 0.3, scale: log}
  extra_trees: {values: [true, false], start: false}
  max_depth: [null, 2]
search: {method: random}
