command: python stable_baselines.py {args}
metric: eval/mean_reward
goal: maximize
score: best
space:
  lr: {min: 1e-4, max: 0.01, scale: log}
  net: [[16], [8, 8]]
search: {method: random}
