command: python with_hydra.py {args}
metric: val_loss
goal: minimize
epochs: 4
space:
  model.weight_decay: {min: 1e-3, max: 0.3, scale: log}
  tag: [é, "1e3"]
  extra: [{depth: 2, kind: a b}, null]
search: {method: random}
