"""The compiled forward pass of each layer, followed by its backward pass. All operate in place, in float32.

Matrices have shape (row_count, unit_count), indexed by i and j. The symbols are:

    z  a layer's linear output      a  its activation      m  the row count
    d  the gradient of the loss, which a backward pass transforms from the layer's output to its input

Batch normalization's γ and β are named `scale` and `shift`, to distinguish them from an optimizer's β.
"""

import numpy as np
from numpy import float32, ndarray, uint32

from hpsearch.tabular.families.mlp.hyperparameters import ACTIVATIONS, BATCH_NORM_EPSILON
from hpsearch.tabular.families.mlp.jit import compile_kernel
from hpsearch.tabular.families.mlp.predictor import RegressionLink

RELU, TANH, SILU = map(ACTIVATIONS.index, ("relu", "tanh", "silu"))
ZERO, ONE, TWO = float32(0), float32(1), float32(2)
# The Taylor coefficients of exp, highest power first.
C6, C5, C4, C3, C2 = (float32(1 / factorial) for factorial in (720, 120, 24, 6, 2))
LN2, LOG2E = float32(np.log(2)), float32(1 / np.log(2))
EXP_LIMIT = float32(30)


@compile_kernel
def approximate_exp(x: float32) -> float32:
    """Return exp(`x`) as 2^k exp(r) with |r| ≤ ln(2)/2. Unlike libm's exp, this kernel vectorizes. NaN propagates.

    `x` is clipped to ±30, which prevents denormals in the gradients.
    """
    x = -EXP_LIMIT if x < -EXP_LIMIT else x
    x = EXP_LIMIT if x > EXP_LIMIT else x
    k = np.rint(x * LOG2E) if x == x else ZERO
    r = x - k * LN2
    series = ONE + r * (ONE + r * (C2 + r * (C3 + r * (C4 + r * (C5 + r * C6)))))
    return series * np.int32((np.int32(k) + 127) << 23).view(float32)


@compile_kernel
def add_bias(z: ndarray, bias: ndarray, out: ndarray) -> None:
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            out[i, j] = z[i, j] + bias[j]


@compile_kernel
def sum_rows(matrix: ndarray, total: ndarray) -> None:
    """Write the sum of the rows of `matrix` to `total`. This is also the backward pass of `add_bias`."""
    for j in range(len(total)):
        total[j] = ZERO
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            total[j] += matrix[i, j]


@compile_kernel
def apply_batch_norm(
    z: ndarray, scale: ndarray, shift: ndarray, mean: ndarray, variance: ndarray, gain: ndarray, out: ndarray
) -> None:
    """Write γ ẑ + β to `out`. For the backward pass, store z − μ in `z` and γ / √(σ² + ε) in `gain`."""
    row_count, unit_count = z.shape
    sum_rows(z, mean)
    for j in range(unit_count):
        mean[j] /= float32(row_count)
        variance[j] = ZERO
    for i in range(row_count):
        for j in range(unit_count):
            centered = z[i, j] - mean[j]
            z[i, j] = centered
            variance[j] += centered * centered
    for j in range(unit_count):
        variance[j] /= float32(row_count)
        gain[j] = scale[j] / np.sqrt(variance[j] + float32(BATCH_NORM_EPSILON))
    for i in range(row_count):
        for j in range(unit_count):
            out[i, j] = z[i, j] * gain[j] + shift[j]


@compile_kernel
def backpropagate_batch_norm(
    d: ndarray, centered: ndarray, variance: ndarray, gain: ndarray, d_scale: ndarray, d_shift: ndarray
) -> None:
    """Write dβ = Σ d to `d_shift` and dγ = Σ d ẑ to `d_scale`, and set `d` to `gain` × (d − dβ/m − ẑ dγ/m).

    `centered` is z − μ. `variance` is overwritten.
    """
    row_count, unit_count = d.shape
    for j in range(unit_count):
        d_scale[j] = d_shift[j] = ZERO
    for i in range(row_count):
        for j in range(unit_count):
            gradient = d[i, j]
            d_shift[j] += gradient
            d_scale[j] += gradient * centered[i, j]
    inverse_row_count, slope = ONE / float32(row_count), variance
    for j in range(unit_count):
        inverse_std = ONE / np.sqrt(variance[j] + float32(BATCH_NORM_EPSILON))
        d_scale[j] *= inverse_std
        slope[j] = d_scale[j] * inverse_std * inverse_row_count
    for i in range(row_count):
        for j in range(unit_count):
            d[i, j] = gain[j] * (d[i, j] - d_shift[j] * inverse_row_count - centered[i, j] * slope[j])


@compile_kernel
def apply_activation(a: ndarray, activation: int, slopes: ndarray) -> None:
    """Apply `activation` to `a`. SiLU's derivative is written to `slopes`, as it is not a function of the output."""
    if activation == RELU:
        for i in range(len(a)):
            a[i] = ZERO if a[i] < ZERO else a[i]
    elif activation == TANH:
        for i in range(len(a)):
            a[i] = ONE - TWO / (approximate_exp(TWO * a[i]) + ONE)
    elif activation == SILU:
        for i in range(len(a)):
            gate = ONE / (ONE + approximate_exp(-a[i]))
            a[i] = output = a[i] * gate
            slopes[i] = gate + output * (ONE - gate)
    else:
        for i in range(len(a)):
            a[i] = ONE / (ONE + approximate_exp(-a[i]))


@compile_kernel
def backpropagate_activation(
    d: ndarray, a: ndarray, activation: int, slopes: ndarray, keep_probability: float32
) -> None:
    """Multiply `d` by the derivative of `activation`, computed from the outputs `a`, or for SiLU read from `slopes`.

    Dropout has divided `a` by `keep_probability`, so that scaling is reversed first.
    """
    if activation == RELU:
        for i in range(len(d)):
            d[i] *= ONE if a[i] > ZERO else ZERO
    elif activation == TANH:
        for i in range(len(d)):
            d[i] *= ONE - a[i] * keep_probability * a[i] * keep_probability
    elif activation == SILU:
        for i in range(len(d)):
            d[i] *= slopes[i]
    else:
        for i in range(len(d)):
            d[i] *= a[i] * keep_probability * (ONE - a[i] * keep_probability)


@compile_kernel
def generate_random_bits(key: int) -> uint32:
    """Return 24 pseudorandom bits, as a hash of `key`."""
    bits = uint32(key * 0x2C1B3C6D & 0xFFFFFFFF)
    bits = uint32(np.uint64(bits ^ (bits >> uint32(15))) * np.uint64(0x297A2D39) & np.uint64(0xFFFFFFFF))
    bits = uint32(np.uint64(bits ^ (bits >> uint32(13))) * np.uint64(0x5BD1E995) & np.uint64(0xFFFFFFFF))
    return uint32(bits >> uint32(8))


@compile_kernel
def apply_dropout(a: ndarray, keep_probability: float32, key: int) -> None:
    """Apply inverted dropout to `a`, retaining each value with `keep_probability`.

    The mask depends only on `key`, so the backward pass calls this kernel with the same `key`.
    """
    threshold, scale = uint32(keep_probability * float32(1 << 24)), ONE / keep_probability
    for i in range(len(a)):
        a[i] *= scale if generate_random_bits(key + i) < threshold else ZERO


@compile_kernel
def add_uniform_noise(a: ndarray, std: float32, key: int) -> None:
    """Add uniform noise with standard deviation `std` to `a`. The backward pass is the identity."""
    gain = std * float32(12**0.5 / (1 << 24))
    for i in range(len(a)):
        a[i] += gain * (float32(np.int32(generate_random_bits(key + i))) - float32(1 << 23))


@compile_kernel
def compute_softmax_loss(logits: ndarray, labels: ndarray, class_weights: ndarray, d: ndarray) -> float:
    """Return the mean cross-entropy of `logits` against `labels`, and write its gradient (ŷ − y) / m to `d`.

    Each row is weighted by its entry in `class_weights`. `logits` is overwritten.
    """
    row_count, class_count = logits.shape
    for i in range(row_count):
        max_logit = logits[i, 0]
        for j in range(1, class_count):
            max_logit = max(max_logit, logits[i, j])
        for j in range(class_count):
            logits[i, j] -= max_logit
    flat_logits, flat_d = logits.reshape(-1), d.reshape(-1)
    for i in range(row_count * class_count):
        flat_d[i] = approximate_exp(flat_logits[i])
    loss = 0.0
    for i in range(row_count):
        total = ZERO
        for j in range(class_count):
            total += d[i, j]
        label = int(labels[i])
        weight = class_weights[label] / float32(row_count)
        loss += weight * (np.log(total) - logits[i, label])
        for j in range(class_count):
            d[i, j] *= weight / total
        d[i, label] -= weight
    return loss


@compile_kernel
def compute_regression_loss(
    outputs: ndarray, labels: ndarray, link: RegressionLink, huber_delta: float, d: ndarray
) -> float:
    """Return the mean loss of `outputs` against `labels`, and write its gradient (ŷ − y) / m to `d`.

    The gradient is in the units of `outputs`. With ŷ = sinh u and y = sinh v under `link`, the loss is cosh u − cosh v
    − y (u − v), which is half the squared error where sinh is linear. As in the Huber loss, an error is clipped to
    `huber_delta` standard deviations.
    """
    row_count, loss = len(outputs), 0.0
    output_scale = link.std * np.cosh(link.mean)  # the derivative of ŷ by the output, at the mean label
    for i in range(row_count):
        u = link.mean + link.std * outputs[i, 0]
        predicted = np.sinh(u)
        slope = np.sqrt(1 + predicted * predicted)
        max_error = huber_delta * max(output_scale, link.std * slope)
        y = min(max((labels[i] - link.center) / link.sinh_scale, predicted - max_error), predicted + max_error)
        d[i, 0] = (predicted - y) / (output_scale * row_count)
        loss += slope - np.sqrt(1 + y * y) - y * (u - np.arcsinh(y))
    return loss / (output_scale * link.std * row_count)
