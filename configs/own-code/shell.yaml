# Any program will do. This one takes its parameters from the environment, as RATE and STEPS.
command: sh descend.sh
flags: env
metric: error
goal: minimize
space:
  rate: {min: 1e-3, max: 1, scale: log}
  steps: {min: 5, max: 50, step: 5}
search: {trials: 20}
