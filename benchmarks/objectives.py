"""Objectives that use negligible CPU time, so that a benchmark measures only the overhead of hpsearch."""

import time

EPOCH_COUNT = 27


def return_zero(**params):
    return 0.0


def sleep_about_one_second(x):
    time.sleep(0.75 + x / 2)
    return x


def simulate_trainer(learning_rate, hidden_units, layers, batch_size, scale, **unused_params):
    """Yield a loss per epoch, sleeping for `scale` times the trainer's duration on the letter dataset.

    As with the real trainer, large networks reach a lower loss.
    """
    weight_count = (42 + (layers - 1) * hidden_units) * hidden_units
    seconds = (weight_count + 40 * layers * hidden_units + 3000) * (1 + 20 / batch_size) * 1e-5
    final_loss = abs(learning_rate**0.2 - 0.35) + 8 / (hidden_units * layers) + abs(batch_size**0.1 - 1.6)
    for epoch in range(1, EPOCH_COUNT + 1):
        time.sleep(scale * seconds / EPOCH_COUNT)
        yield final_loss + 0.5 / epoch
