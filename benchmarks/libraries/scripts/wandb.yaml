program: with_wandb.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  alpha: {distribution: log_uniform_values, min: 1e-3, max: 0.3}
  average: {values: [true, false]}
