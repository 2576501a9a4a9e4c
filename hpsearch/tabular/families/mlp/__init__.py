"""The multilayer perceptron (MLP) with batch normalization.

Only `trainer`, `training` and the kernels that they call import Numba. Prediction and export are plain NumPy.
"""
