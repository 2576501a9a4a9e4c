# Batch norm's noise regularises, less so as the batch grows; dropout is the yardstick.
trainer: {data: digits, validation: 0.3, test: 0}
epochs: 30
space:
  batch_size: [8, 32, 128, 512]
  batch_norm: [true, false]
  dropout: [0, 0.3]
  learning_rate: 0.002
search: {method: grid}
