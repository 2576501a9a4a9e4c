# An unedited PyTorch script. It prints its loss once an epoch, so `epochs` turns early stopping on.
command: python pytorch_train.py {args} --epochs {epochs} --seed {seed}
flags: dashes
metric: val_loss
goal: minimize
epochs: 12
space:
  lr: {min: 1e-4, max: 0.3, scale: log}
  hidden_size: {min: 16, max: 256, scale: power_of_two}
  weight_decay: {min: 1e-5, max: 0.1, scale: log, zero: 0.2}
search: {trials: 12}
