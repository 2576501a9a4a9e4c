# The grid's budget, spent at random: 15 different rates in place of 5.
trainer: {data: digits}
epochs: 10
space:
  learning_rate: {min: 1e-4, max: 1, scale: log}
  hidden_units: {min: 16, max: 256, scale: log}
search: {method: random, trials: 15}
