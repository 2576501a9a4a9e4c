# Momentum averages over about 1 / (1 - β) steps, so 1 - β is what gets the log scale:
# half of these trials lie above 0.99.
trainer: {data: digits}
epochs: 10
space:
  optimizer: momentum
  learning_rate: 0.3
  momentum: {min: 0.9, max: 0.999, scale: one_minus_log}
search: {method: random, trials: 16}
