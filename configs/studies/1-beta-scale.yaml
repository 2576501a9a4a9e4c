# 1 - β against linear sampling of β. Compare with: --set space.momentum.scale=linear
trainer: {data: digits, validation: 0.3, test: 0}
epochs: 8
space:
  optimizer: momentum
  learning_rate: 1
  batch_size: 32
  momentum: {min: 0.9, max: 0.999, scale: one_minus_log}
search: {method: random, trials: 8}
