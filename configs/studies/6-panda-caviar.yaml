# 80 epochs either way: four whole trials by "hpsearch run", or one model by "hpsearch babysit --auto".
trainer: {data: digits, validation: 0.3, test: 0}
epochs: 20
space:
  learning_rate: {min: 1e-4, max: 1, scale: log}
  weight_decay: {min: 1e-3, max: 1, scale: log}
  dropout: {min: 0, max: 0.5}
search: {method: random, trials: 4}
