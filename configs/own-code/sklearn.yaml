# A function that returns its metrics. `degree` exists only beside the polynomial kernel.
function: sklearn_svm.py:evaluate
metric: accuracy
goal: maximize
space:
  C: {min: 1e-2, max: 1e3, scale: log}
  gamma: {min: 1e-5, max: 0.1, scale: log}
  kernel: [rbf, poly]
  degree: {min: 2, max: 5, when: {kernel: [poly]}}
search: {trials: 20}
