# Batch norm on and off in a deep network, across learning rates.
trainer: {data: digits, validation: 0.3, test: 0}
epochs: 15
space:
  batch_norm: [true, false]
  learning_rate: {min: 1e-3, max: 10, scale: log, points: 9}
  optimizer: sgd
  layers: 8
search: {method: grid}
