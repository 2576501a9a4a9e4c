# Each trial's curve.csv gains the mean and variance of every hidden layer's inputs.
trainer: {data: digits, validation: 0.3, test: 0, record_layer_inputs: true}
epochs: 20
space:
  batch_norm: [true, false]
  layers: 6
search: {method: grid}
