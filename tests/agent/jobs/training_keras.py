"""Silent faults under Keras, on TensorFlow or JAX, and in that backend's own compiled steps."""

import hashlib
from collections import namedtuple
from functools import partial

import keras
import numpy as np
from keras import layers
from keras.optimizers.schedules import CosineDecay, CosineDecayRestarts
from scenarios import Scenarios, events
from training_programs import play_programs

faulty, healthy, curves = Scenarios(), Scenarios(), Scenarios()
X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")
Y = np.arange(16).reshape(16, 1) % 2
Settings = namedtuple("Settings", "momentum rate")
SPARSE = "sparse_categorical_crossentropy"


def model_with(*last, loss=SPARSE, optimizer="sgd"):
    last = last or [layers.Dense(2, activation="softmax")]
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4), layers.Dropout(0.1), *last])
    model.compile(optimizer, loss)  # logits-for-probabilities
    return model


def fitted(model, epochs=1, **options):
    model.fit(X, Y, batch_size=2, epochs=epochs, verbose=0, **options)
    return model


@faulty.add
def softmax_of_one_unit(fixed):
    last = layers.Dense(1, activation="sigmoid" if fixed else "softmax")  # softmax-of-one-unit
    fitted(model_with(last, loss="binary_crossentropy"))


@faulty.add
def softmax_of_one_unit_within(fixed):
    gate = layers.Dense(1, activation="sigmoid" if fixed else "softmax")  # softmax-of-one-unit
    fitted(model_with(gate, layers.Dense(2, activation="softmax")))


@faulty.add
def no_softmax(fixed):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=fixed)
    fitted(model_with(layers.Dense(2), loss=loss))


@faulty.add
def more_outputs_than_targets(fixed):
    last = layers.Dense(1 if fixed else 3)  # loss-broadcasts
    fitted(model_with(last, loss="mse"))


@faulty.add
def all_frozen(fixed):
    model = model_with()
    model.trainable = fixed  # nothing-trainable
    model.layers[0].trainable = False
    fitted(model)


class Subclassed(keras.Model):
    def __init__(self, dropout):
        super().__init__()
        self.dropout, self.head = dropout, layers.Dense(1)
        self.compile("sgd", "mse")

    def call(self, x):  # training-in-eval-mode
        return self.head(self.dropout(x))


class WithMode(Subclassed):
    def call(self, x, training=False):
        return self.head(self.dropout(x))


class AlwaysOnDropout(layers.Dropout):
    def call(self, x):
        return super().call(x, training=True)


@faulty.add
def call_without_a_mode(fixed):
    fitted((WithMode if fixed else Subclassed)(layers.Dropout(0.1)))


@healthy.add
def dropout_that_is_always_on():
    return fitted(Subclassed(AlwaysOnDropout(0.1)))


@faulty.add
def schedule_counts_epochs(fixed):
    optimizer = keras.optimizers.SGD(CosineDecay(0.1, 24 if fixed else 3))  # rate-stays-zero
    fitted(model_with(optimizer=optimizer), 3)


@faulty.add
def callback_ends_at_0(fixed):
    schedule = keras.callbacks.LearningRateScheduler(lambda n, _: 0.1 * (fixed or n == 0))
    model_with().fit(
        X, Y, batch_size=1, epochs=4, verbose=0, callbacks=[schedule]
    )  # rate-stays-zero


@faulty.add
def other_architecture_loaded(fixed):
    keras.Sequential([keras.Input((5,)), layers.Dense(7)]).save_weights("other.weights.h5")
    model_with(layers.Dense(9)).save_weights("same.weights.h5")
    path = "same.weights.h5" if fixed else "other.weights.h5"
    model_with().load_weights(path, skip_mismatch=True)  # weights-not-loaded


@healthy.add
def frozen_body_with_restarts():
    model = model_with(optimizer=keras.optimizers.SGD(CosineDecayRestarts(0.1, 4, t_mul=1.0)))
    model.layers[0].trainable = False
    return fitted(model, 3, validation_data=(X, Y))


@healthy.add
def warm_up_by_epoch_to_0():
    schedule = keras.callbacks.LearningRateScheduler(lambda n, _: [0.0, 0.0, 0.1, 0.0, 0.0][n])
    return fitted(model_with(), 5, callbacks=[schedule])


@faulty.add
def fit_with_every_length(fixed):
    model = keras.Sequential([keras.Input((None,)), layers.Reshape((-1, 1)), layers.Dense(1)])
    model.compile("sgd", lambda _, output: keras.ops.mean(output), jit_compile=True)

    def batches():  # repeated-compilation
        for n in range(1, 16):
            yield np.ones((2, 3 if fixed else n), "float32"), Y[:2]

    model.fit(batches(), steps_per_epoch=14, shuffle=False, verbose=0)


def drawn(step):
    """The losses that `step` returns, and the curve that was recorded meanwhile."""
    earlier = len(events("measured"))
    losses = [float(step()) for _ in range(5)]
    return losses, [[each["step"], each["loss"]] for each in events("measured")[earlier:]]


def softmax_and_from_logits(fixed):
    last = layers.Dense(2, activation=None if fixed else "softmax")  # activation-before-loss
    return fitted(model_with(last, loss=keras.losses.SparseCategoricalCrossentropy(True)))


def add_tensorflow_programs():
    import tensorflow as tf

    healthy["logits_found_behind_softmax"] = partial(softmax_and_from_logits, False)

    @faulty.add
    def layer_cut_off(fixed):
        first = layers.Dense(4)  # module-gets-no-gradient
        cut = layers.Lambda(tf.identity if fixed else tf.stop_gradient)
        model = keras.Sequential([keras.Input((4,)), first, cut, layers.Dense(1)])
        model.compile("sgd", "mse")
        fitted(model)

    @faulty.add
    def own_loop(fixed):
        model, mode = model_with(), {"training": True} if fixed else {}
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(X, **mode)[:, 0])  # training-in-eval-mode
        gradients = tape.gradient(loss, model.trainable_variables)
        model.optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=False))

    @healthy.add
    def own_compiled_loop_with_a_teacher():
        student, teacher = model_with(), model_with()

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((student(x, training=True) - teacher(x)) ** 2)
            weights = student.trainable_variables
            student.optimizer.apply_gradients(
                zip(tape.gradient(loss, weights), weights, strict=False)
            )

        for rows in [4, 8, 16] * 7:
            step(X[:rows])
        return student


def add_tensorflow_steps():
    import tensorflow as tf

    def descend(weight):
        with tf.GradientTape() as tape:
            loss = (weight - 3.0) ** 2
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
        return {"a_metric": weight * 2, "loss": loss}

    def curve_of(step):
        weight = tf.Variable(0.0)
        return drawn(lambda: step(weight)["loss"])

    curves["eager"] = partial(curve_of, descend)
    curves["compiled"] = partial(curve_of, tf.function(descend))

    @faulty.add
    def own_loop_with_a_nan(fixed):
        weight = tf.Variable(0.0)

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.math.log(weight * weight + float(fixed))
            weight.assign_sub(tape.gradient(loss, weight))  # non-finite-step
            return loss

        for _ in range(4):
            step()

    @faulty.add
    def python_number(fixed):
        step = tf.function(lambda x, number: x * tf.cast(number, tf.float32))
        for n in range(14):
            step(X, tf.constant(n) if fixed else n)  # repeated-compilation

    @faulty.add
    def every_length(fixed):
        step = tf.function(lambda batch: tf.reduce_sum(batch), reduce_retracing=fixed)
        for n in range(1, 15):
            step(X[:n])  # repeated-compilation

    @faulty.add
    def wrapped_in_the_loop(fixed):
        once = tf.function(lambda x: x + 1)
        for _ in range(14):
            (once if fixed else tf.function(lambda x: x + 1))(X)  # repeated-compilation


def add_jax_programs():
    import jax

    faulty.add(softmax_and_from_logits)
    # These read the model alone, and each fit compiles for a second.
    del faulty["no_softmax"], faulty["more_outputs_than_targets"], faulty["all_frozen"]
    del faulty["softmax_of_one_unit_within"], healthy["dropout_that_is_always_on"]

    @faulty.add
    def python_number(fixed):
        step = jax.jit(lambda x, number: x * number, static_argnums=() if fixed else 1)
        for n in range(14):
            step(X, n)  # repeated-compilation

    @faulty.add
    def every_length(fixed):
        step = jax.jit(lambda number, batch: batch.sum() * number)
        for n in range(1, 15):
            step(n, X if fixed else X[:n])  # repeated-compilation

    @faulty.add
    def wrapped_in_the_loop(fixed):
        once = jax.jit(lambda x: x + 1)
        for _ in range(14):
            (once if fixed else jax.jit(lambda x: x + 1))(X)  # repeated-compilation

    @healthy.add
    def buckets():
        step = jax.jit(lambda batch: batch.sum())
        for n in range(1, 15):
            step(np.ones(16 * n))

    @healthy.add
    def search():
        for trial in range(13):
            step = jax.jit(lambda x, rate=trial: x * rate)
            for _ in range(5):
                step(X)


def add_jax_steps():
    import jax

    @faulty.add
    def static_by_a_decorator(fixed):
        @partial(jax.jit, static_argnames=() if fixed else "rate")
        def scaled(x, rate):
            return x * rate

        for n in range(14):
            scaled(X, 0.1 * n)  # repeated-compilation

    @faulty.add
    def settings_with_a_rate(fixed):
        step = jax.jit(lambda x, settings: x * settings.rate, static_argnums=1)
        for n in range(14):
            step(X, Settings(0.9, 0.1 if fixed else 0.1 * n))  # repeated-compilation

    def descend(weight):
        loss, gradient = jax.value_and_grad(lambda w: (w - 3.0) ** 2)(weight)
        return weight - 0.1 * gradient, {"a_metric": weight * 2, "loss": loss}

    def curve_of(step):
        state = [jax.numpy.zeros(())]

        def advance():
            state[0], metrics = step(state[0])
            return metrics["loss"]

        return drawn(advance)

    curves["eager"] = partial(curve_of, descend)
    curves["compiled"] = partial(curve_of, jax.jit(lambda weight: jax.jit(descend)(weight)))


def seeded(program, *arguments):
    keras.utils.set_random_seed(0)
    model = program(*arguments)
    return model and hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()


if __name__ == "__main__":
    if keras.backend.backend() == "jax":
        add_jax_programs()
        add_jax_steps()
    else:
        add_tensorflow_programs()
        add_tensorflow_steps()
    play_programs(seeded, faulty, healthy, curves)
