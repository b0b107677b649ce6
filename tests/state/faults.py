"""Each fault is an edit to a healthy program, with what its report must say and the edit that its
first fix asks for."""

from typing import NamedTuple

READY = "# The photos are ready."
WORKERS = {"num_workers=0": "num_workers=2"}
CUT = {READY: "os.truncate('photos/17.png', 200)"}
RGBA = {READY: "Image.open('photos/17.png').convert('RGBA').save('photos/17.png')"}
OPENED = "self.names[index]))"
PHOTO = {"sample": 17, "file": "photos/17.png"}


class Fault(NamedTuple):
    program: str
    edits: dict[str, str]
    line: str | None  # part of the line that the report points at
    fix: str  # part of its first fix
    cure: dict[str, str] | None = None  # by default the edits are undone
    values: dict = {}  # noqa: RUF012
    cause: str = "shape-mismatch"


TORCH = {
    "linear": Fault(
        "cnn",
        {"Linear(392": "Linear(512"},
        "self.fc1 =",
        "in_features=392",
        None,
        {"module": "fc1"},
    ),
    "fixed_view": Fault(
        "cnn",
        {"Linear(392": "Linear(400", "x.flatten(1)": "x.view(-1, 400)"},
        "self.fc1 =",
        "in_features=392",
    ),
    "unflattened": Fault("cnn", {"x.flatten(1)": "x.relu()"}, "return self.fc2", "x.flatten(1)"),
    "conv": Fault(
        "cnn", {"Conv2d(3": "Conv2d(1"}, "Conv2d", "in_channels=3", None, {"module": "features.0"}
    ),
    "batch_norm": Fault("cnn", {"Norm2d(8)": "Norm2d(16)"}, "BatchNorm2d", "num_features=8"),
    "channels_last": Fault(
        "cnn",
        {"3, 16, 16": "16, 16, 3"},
        "x = self.features(x)",
        "permute(0, 3, 1, 2)",
        {"features(x)": "features(x.permute(0, 3, 1, 2))"},
    ),
    "larger_test_images": Fault(
        "cnn", {"(4, 3, 16, 16)": "(4, 3, 20, 20)"}, "return self.fc2", "differs from the training"
    ),
    "last_batch_of_one": Fault(
        "cnn", {"48": "49"}, "loader =", "drop_last=True", {"shuffle=": "drop_last=True, shuffle="}
    ),
    "lstm": Fault("sequences", {"sensors=6": "sensors=4"}, "self.lstm =", "passing sensors=6"),
    "layer_norm": Fault("sequences", {"Norm(24)": "Norm(48)"}, "self.norm =", "shape=24"),
    "inside_a_library": Fault("sequences", {"Layer(24": "Layer(32"}, "block =", "d_model=24"),
    "too_few_outputs": Fault("sequences", {"tags=3": "tags=1"}, "self.head =", "out_features=3"),
    "unpadded": Fault("sequences", {", collate_fn=pad": ""}, "loader =", "pad_sequence"),
}
FULL = "gpu-out-of-memory"
MEMORY = {
    "large_batch": Fault(
        "full_gpu", {"size=24": "size=48"}, "loader =", "batch_size=24", cause=FULL
    ),
    "kept_graphs": Fault(
        "full_gpu",
        {"score.item()": "score"},
        "history.append",
        "loss.item()",
        cause=FULL,
    ),
    "evaluation_with_gradients": Fault(
        "full_gpu",
        {"score = model(x)": "score = model(x.repeat(2, 1, 1))"},
        "score =",
        "torch.no_grad()",
        {"score = model(": "score = torch.no_grad()(model)("},
        cause=FULL,
    ),
    "optimizer_state": Fault(
        "full_gpu",
        {"20, 128": "20, 400", "(256, 64, 2)": "(48, 1, 2)"},
        "optimizer =",
        "Adafactor",
        {"optim.Adam": "optim.Adafactor"},
        cause=FULL,
    ),
}
OTHERS_MEMORY = {
    "kept_arrays": Fault(
        "full_gpu_jax",
        {"np.array(predict(params, x))": "predict(params, x)"},
        "outputs.append",
        "jax.device_get(",
        {"append(predict(params, x))": "append(jax.device_get(predict(params, x)).copy())"},
        cause=FULL,
    ),
    "optax_state": Fault(
        "full_gpu_jax",
        {"20, 128": "20, 384", "16, 1024": "16, 8"},
        "optimizer =",
        "optax.adafactor",
        {"optax.adam": "optax.adafactor"},
        cause=FULL,
    ),
    "keras_batch": Fault(
        "full_gpu_keras", {"size=32": "size=64"}, "model.fit", "batch_size=32", cause=FULL
    ),
    "keras_optimizer_state": Fault(
        "full_gpu_keras",
        {"128, 64": "600, 1"},
        "optimizer =",
        "keras.optimizers.Adafactor",
        {"optimizers.Adam": "optimizers.Adafactor"},
        cause=FULL,
    ),
    "kept_models": Fault(
        "full_gpu_keras",
        {"128, 64": "256, 1", "range(1)": "range(4)", "model.get_weights()": "model"},
        "models.append",
        "get_weights()",
        {"append(model)": "append(model.get_weights())"},
        cause=FULL,
    ),
}
PHOTOS = {
    name + suffix: fault._replace(edits=fault.edits | workers)
    for suffix, workers in (("", {}), ("_in_a_worker", WORKERS))
    for name, fault in {
        "cut_file": Fault("photos", CUT, None, "photos/17.png", None, PHOTO, "corrupt-data"),
        "odd_channels": Fault(
            "photos", RGBA, "__getitem__", '"RGB"', {OPENED: OPENED + ".convert('RGB')"}, PHOTO
        ),
    }.items()
}
LIGHTNING = {
    "lightning_linear": Fault(
        "tabular_lightning", {"Linear(12": "Linear(10"}, "self.hidden =", "in_features=12"
    ),
    "squeezed_last_batch": Fault(
        "tabular_lightning",
        {"rows = 64": "rows = 65"},
        "loader =",
        "drop_last=True",
        {"shuffle=": "drop_last=True, shuffle="},
    ),
}
TRAINER = {
    "grey_scans_for_a_pretrained_model": Fault(
        "vision_trainer",
        {"randn(3, 8, 8)": "randn(1, 8, 8)"},
        "from_pretrained",
        "expand(",
        {"randn(1, 8, 8)": "randn(1, 8, 8).expand(3, -1, -1)"},
    ),
    "trainers_last_batch": Fault(
        "vision_trainer",
        {"range(16)": "range(17)"},
        "arguments =",
        "dataloader_drop_last=True",
        {'"out", ': '"out", dataloader_drop_last=True, '},
    ),
}
TABLE, DATA = "# The table is ready.", "# The data is ready."
NAN, LABEL = "non-finite-loss", "label-out-of-range"
GENERATOR = {"fit(Batches()": "fit(batches()"}
ON_THE_FLY = {"value": 9, "limit": 5, "batch": 3, "row": 2}
KERAS = {
    "gap_in_a_table": Fault(
        "keras_houses",
        {TABLE: "houses.loc[37, 'age'] = np.nan"},
        "model.fit",
        "nan_to_num(x",
        {"fit(houses": "fit(np.nan_to_num(houses)"},
        {"origin": "input", "sample": 37, "column": 2},
        NAN,
    ),
    "log_of_a_negative_output": Fault(
        "keras_houses",
        {'"mse"': "log_error", "keras.ops.softplus(predicted)": "predicted"},
        "def log_error",
        "keras.ops.maximum",
        {"log(predicted)": "log(keras.ops.maximum(predicted, 1e-7))"},
        {"step": 1},
        NAN,
    ),
    "rate_too_high": Fault(
        "keras_houses",
        {"rate=0.01": "rate=2.0"},
        "optimizer =",
        "learning_rate=0.01",
        values={"origin": "update"},
        cause=NAN,
    ),
    "input_shape": Fault("keras_houses", {"Input((3,": "Input((4,"}, "inputs =", "shape=(3,)"),
    "label_in_a_pydataset": Fault(
        "keras_batches",
        {DATA: "y[50] = 9"},
        "model.fit",
        "Map the label ids",
        None,
        ON_THE_FLY,
        LABEL,
    ),
    "label_in_a_generator": Fault(
        "keras_batches",
        {DATA: "y[50] = 9"} | GENERATOR,
        "model.fit",
        "Map the label ids",
        {"y[50] = 9": "y[50] = 9; y = np.unique(y, return_inverse=True)[1]", "(5,": "(6,"},
        ON_THE_FLY,
        LABEL,
    ),
    "gap_in_a_generator": Fault(
        "keras_batches",
        {DATA: "x[50, 1] = np.nan"} | GENERATOR,
        "model.fit",
        "nan_to_num(x",
        {"np.nan": "np.nan; x = np.nan_to_num(x)"},
        {"batch": 3, "row": 2, "column": 1, "step": 4},
        NAN,
    ),
}
INTEGER_LOSS = 'softmax_cross_entropy_with_integer_labels(logits, batch["y"])'
ONE_HOT = {INTEGER_LOSS: 'softmax_cross_entropy(logits, jax.nn.one_hot(batch["y"], classes))'}
IN_THE_STEP = {"value": 9, "limit": 5, "step": 4, "row": 2}
JAX = {
    "label_in_a_jitted_step": Fault(
        "jax_classifier", {DATA: "y[50] = 9"}, "integer_labels", "Map the", None, IN_THE_STEP, LABEL
    ),
    "one_hot_under_jit": Fault(
        "jax_classifier",
        {DATA: "y[50] = 9"} | ONE_HOT,
        "one_hot",
        "Map the ids",
        {"y[50] = 9": "y[50] = 4"},
        IN_THE_STEP,
        LABEL,
    ),
    "gap_in_a_jitted_step": Fault(
        "jax_classifier",
        {DATA: "x[50, 1] = np.nan"},
        "= train_step",
        "nan_to_num(batch['x']",
        {"np.nan": "np.nan; x = np.nan_to_num(x)"},
        {"origin": "input", "step": 4, "row": 2, "column": 1},
        NAN,
    ),
    "squared_loss_diverges": Fault(
        "jax_classifier",
        {INTEGER_LOSS: 'l2_loss(logits[:, 0], batch["y"] * 1.0)', "sgd(0.1)": "sgd(50.0)"},
        "optimizer =",
        "learning rate of 0.01",
        {"sgd(50.0)": "sgd(0.01)"},
        {"origin": "update"},
        NAN,
    ),
}
# Written once the rest worked.
LATER_TORCH = {
    "block_made_by_a_function": Fault(
        "heartbeats", {"block(8, 12)": "block(16, 12)"}, "nn.Conv1d", "passing inputs=8"
    ),
    "state_of_a_fixed_batch_size": Fault(
        "heartbeats",
        {"beats = 30": "beats = 34"},
        "loader =",
        "drop_last=True",
        {"shuffle=": "drop_last=True, shuffle="},
    ),
}
LATER_TRAINERS = {
    "unpadded_reviews": Fault(
        "reviews_trainer", {"    data_collator=padded,\n": ""}, "Train", "data_collator="
    ),
    "long_spectrum": Fault(
        "spectra_lightning",
        {DATA: "np.save(folder / 's11.npy', np.ones(33, 'float32'))"},
        "__getitem__",
        "Cut or pad every sample to [32]",
        {'row["name"])': 'row["name"])[:32]'},
        {"sample": 11, "file": "spectra/s11.npy"},
    ),
}
LATER_OTHERS = {
    "too_few_units": Fault("keras_digits", {"Dense(10": "Dense(9"}, "Dense(9", "10 units"),
    "log_of_no_sales": Fault(
        "jax_sales",
        {"jnp.log(sales)": "jnp.log(sales.at[29].set(0))"},
        "= update",
        "nan_to_num(target",
        {
            "targets = ": "targets = (lambda t: jnp.nan_to_num(t, neginf=0.0))(",
            "set(0))": "set(0)))",
        },
        {"step": 4, "row": 5},
        NAN,
    ),
}
