command: python with_xgboost.py {args}
metric: val_logloss
goal: minimize
space:
  eta: {min: 1e-3, max: 0.3, scale: log}
  max_depth: {min: 1, max: 6}
  dart: {values: [true, false], start: false}
search: {method: random}
