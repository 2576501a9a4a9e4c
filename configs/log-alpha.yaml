# The learning rate on a log scale: each decade from 0.0001 to 1 gets a quarter of the trials.
# Drawn evenly, nine trials in ten would lie above 0.1.
trainer: {data: digits}
epochs: 10
space:
  learning_rate: {min: 1e-4, max: 1, scale: log}
search: {method: random, trials: 16}
