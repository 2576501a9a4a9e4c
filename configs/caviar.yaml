# Caviar: as many trials at once as there are cores, or as `workers` says.
trainer: {data: digits}
epochs: 20
space:
  learning_rate: {min: 1e-4, max: 1, scale: log}
  optimizer: [adam, momentum]
  momentum: {min: 0.5, max: 0.99, scale: one_minus_log}  # only trials under momentum have it
  layers: {min: 1, max: 3}
  hidden_units: {min: 16, max: 256, scale: power_of_two}
constraints: ["hidden_units * layers <= 384"]
search: {trials: 40}
strategy: caviar
