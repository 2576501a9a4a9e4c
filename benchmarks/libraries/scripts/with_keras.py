import os

import fire
from shared import generate_dataset, save_reference

os.environ["KERAS_BACKEND"] = "torch"


def main(lr=0.01, units=(8,), activation="relu", bias=True):
    import keras

    hidden = [keras.layers.Dense(width, activation, bias) for width in units]
    model = keras.Sequential([*hidden, keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(*generate_dataset(), epochs=4, validation_split=0.25)
    save_reference(history.history["val_loss"], lr=lr, units=units, activation=activation, bias=bias)


fire.Fire(main)
