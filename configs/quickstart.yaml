# A first search: the built-in network on the bundled handwritten digits.
trainer:
  data: digits
epochs: 20
space:
  learning_rate: {min: 1e-4, max: 1, scale: log}
  beta1: {min: 0.8, max: 0.99, scale: one_minus_log}
  hidden_units: {min: 16, max: 128, scale: log}
  batch_size: [32, 64, 128]
  lr_schedule: cosine
search:
  trials: 30
