# Log against linear sampling of α. Compare with: --set space.learning_rate.scale=linear
trainer: {data: digits, validation: 0.3, test: 0}
epochs: 8
space:
  learning_rate: {min: 1e-4, max: 1, scale: log}
search: {method: random, trials: 8}
