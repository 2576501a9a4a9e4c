# A grid runs whole: 5 rates by 3 widths. It suits few parameters.
trainer: {data: digits}
epochs: 10
space:
  learning_rate: {min: 1e-4, max: 1, scale: log, points: 5}
  hidden_units: [16, 64, 256]
search: {method: grid}
