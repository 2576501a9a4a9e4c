command: python with_keras.py {args}
metric: val_loss
goal: minimize
epochs: 4
space:
  lr: {min: 1e-3, max: 0.3, scale: log}
  units: [[8], [4, 4]]
  activation: [relu, null]
  bias: {values: [true, false], start: false}
search: {method: random}
