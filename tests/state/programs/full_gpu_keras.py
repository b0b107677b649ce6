"""The CPU stands in for a GPU: a callback raises TensorFlow's error once a step is over a budget."""

import keras
import numpy as np
import tensorflow as tf

budget, width, length = 6 * 2**20, 128, 64
keras.utils.set_random_seed(0)
models = []


def needed(model, rows):
    live = [each for each in [*models, model] if isinstance(each, keras.Model)]
    variables = [v for each in live for v in (*each.weights, *each.optimizer.variables)]
    return 4 * (sum(np.prod(v.shape) for v in variables) + 3 * rows * length * width)


class Allocator(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        if needed(self.model, len(x) // self.params["steps"]) > budget:
            message = (
                "OOM when allocating tensor with shape[64,128] and type float on"
                " /job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc"
            )
            raise tf.errors.ResourceExhaustedError(None, None, message)


x = np.random.default_rng(0).normal(size=(64, length, 2)).astype("float32")
for _fold in range(1):
    layers = [keras.layers.Dense(width, "tanh") for _ in range(3)]
    model = keras.Sequential([keras.Input((length, 2)), *layers, keras.layers.Dense(2)])
    optimizer = keras.optimizers.Adam()
    model.compile(optimizer, "mse")
    history = model.fit(x, x, batch_size=32, verbose=0, callbacks=[Allocator()])
    models.append(model.get_weights())
print(history.history["loss"])
