# One budget, three methods. Compare with: --set search.method=random, and =coarse_to_fine
trainer: {data: digits, validation: 0.3, test: 0}
epochs: 8
space:
  learning_rate: {min: 1e-4, max: 1, scale: log, points: 3}
  beta1: {min: 0.5, max: 0.999, scale: one_minus_log, points: 3}
  weight_decay: {min: 1e-6, max: 1, scale: log, points: 3}
search: {method: grid, trials: 27, early_stopping: false}
