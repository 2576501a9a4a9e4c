# Panda: one trial at a time, each chosen with all earlier results in hand.
# `hpsearch babysit configs/panda.yaml` tunes a single model as it trains, from the `start` values.
trainer: {data: digits}
epochs: 20
space:
  learning_rate: {min: 1e-4, max: 1, scale: log, start: 0.003}
  dropout: {min: 0, max: 0.5, start: 0}
search: {trials: 10}
strategy: panda
