command: python with_lightning.py {args}
metric: val_loss
goal: minimize
epochs: 4
space:
  learning_rate: {min: 1e-3, max: 0.3, scale: log}
  bias: {values: [true, false], start: false}
search: {method: random}
metrics_from: "{directory}/board"
