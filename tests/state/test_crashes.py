"""What is read at a crash, and what is not."""

import json
from textwrap import dedent

import pytest

pytestmark = pytest.mark.slow

IMPORTS = """\
import os, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset
"""


@pytest.fixture
def crash(torch_forks, tmp_path):
    def run(source):
        done = torch_forks.run(IMPORTS + dedent(source), tmp_path / "job")
        assert done.status == 1
        return done, done.diagnosis.causes[0]

    return run


def test_an_unlisted_error_has_its_module_and_tensors_and_no_code_of_the_job_runs(crash, device):
    done, cause = crash(f"""
        class Loud(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *call):
                print("torch function")
            shape = dtype = device = property(lambda self: print("property"))

        class Settings:
            __class__ = property(lambda self: print("class"))
            def __getattr__(self, name): print("getattr")
            def __repr__(self): print("repr")

        class Gate(nn.Module):
            def forward(self, x, batch, settings, key="sk-not-for-the-record"):
                return {{}}[7](x, batch["mask"], settings.scale, key)

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.gates = nn.ModuleList([Gate(), Gate()])

            def forward(self, x):
                return self.gates[1](x, {{"mask": torch.full((2,), 12345)}}, Settings())

        Model()(torch.Tensor._make_subclass(Loud, torch.ones(2, 3, device="{device}").half()))
    """)
    assert (cause.id, cause.values["module"]) == ("unlisted-error", "gates.1")
    where = "cpu" if device == "cpu" else "cuda:0"
    assert cause.values["shapes"] == {
        "x": {"shape": [2, 3], "dtype": "float16", "device": where},
        "batch['mask']": {"shape": [2], "dtype": "int64", "device": "cpu"},
    }
    assert done.stdout == ""
    kept = json.dumps([[seen["values"], seen["details"]] for seen in done.observations])
    assert "12345" not in kept and "not-for" not in kept


def test_a_librarys_names_are_said_to_be_its_own(crash):
    _, cause = crash("import json; json.dumps([torch.ones(2)])")
    assert any("json.encoder's default() names" in each.text for each in cause.evidence)


def test_the_state_is_that_of_the_error_that_another_was_raised_from(crash):
    _, cause = crash("""
        try:
            nn.Sequential(nn.Linear(3, 2))(torch.ones(4, 3).double())
        except RuntimeError as error:
            raise RuntimeError("step failed") from error
    """)
    assert [each["dtype"] for each in cause.values["shapes"].values()] == ["float64", "float32"]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_sample_is_its_index_beneath_subsets_whatever_getitem_makes_of_it(crash, workers):
    _, cause = crash(f"""
        class Notes(Dataset):
            def __getitem__(self, index):
                path = f"{{index}}.txt"
                open(path, "w").close()
                index += 1
                return 1 / (index - 24)

        part = Subset(Subset(Notes(), range(10, 40)), range(8, 30))
        list(DataLoader(part, batch_size=8, num_workers={workers}))
    """)
    assert (cause.id, cause.values["sample"], cause.values["file"]) == (
        "unlisted-error",
        23,
        "23.txt",
    )


def test_a_stream_has_a_file_and_no_sample(crash):
    _, cause = crash("""
        class Shards(IterableDataset):
            def __iter__(self):
                with open("shard.txt", "w+") as file:
                    yield int(file.read())

        list(DataLoader(Shards(), batch_size=2))
    """)
    assert (cause.values["file"], cause.values.get("sample")) == ("shard.txt", None)


def test_of_two_files_neither_is_blamed(crash):
    _, cause = crash("""
        class Pairs(Dataset):
            def __len__(self): return 4
            def __getitem__(self, index):
                image, mask = "stdout", "stderr"
                assert index < 3
                return 0

        list(DataLoader(Pairs(), batch_size=2))
    """)
    assert (cause.values["sample"], cause.values.get("file")) == (3, None)
    assert any("stdout and stderr" in each.text for each in cause.evidence)


def test_a_short_batch_is_not_blamed_for_a_layer_that_never_fitted(crash):
    _, cause = crash("""
        layer = nn.Linear(5, 2)
        for x in DataLoader(torch.ones(3, 4), batch_size=8):
            layer(x)
    """)
    assert "in_features=4" in cause.fix[0]


def test_a_label_out_of_range_shows_the_layer_that_gives_the_classes(crash):
    _, cause = crash("""
        model = nn.Sequential(nn.Linear(4, 8),
                              nn.Linear(8, 3, bias=False))
        nn.functional.cross_entropy(model(torch.ones(2, 4)), torch.tensor([0, 3]))
    """)
    assert cause.id == "label-out-of-range"
    assert [each.line for each in cause.evidence if "out_features" in each.text] == [6]


def test_memory_is_counted_once_by_what_holds_it(crash, device):
    done, cause = crash(f"""
        from torch.utils.checkpoint import checkpoint

        model = nn.Linear(256, 256, bias=False).to("{device}")
        tied = nn.Linear(256, 256, bias=False)
        tied.weight = model.weight
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        outputs = []
        for _ in range(4):
            y = model(torch.ones(512, 256, device="{device}"))
            y.sum().backward()
            optimizer.step()
            outputs.append(y.detach()[:1])
        y = checkpoint(lambda x: print("ran") or model(x).exp(), y.detach()[:64] + 1, use_reentrant=False)
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB.")
    """)
    weight, held = 256 * 256 * 4, cause.values["held"]
    assert held["weights"] == held["gradients"] == held["optimizer_state"] == weight
    assert held["kept"] == 4 * 2 * weight  # a view keeps all of its storage
    assert weight / 4 <= held["activations"] <= weight / 2
    assert done.stdout == "ran\n"


@pytest.mark.parametrize(
    ("requested", "words"), [(2**24, "Halve the batch size"), (2**10, "optax.adafactor")]
)
def test_jaxs_state_is_blamed_only_beside_a_small_request(keras_forks, tmp_path, requested, words):
    source = f"""
        import dataclasses, jax, optax

        @dataclasses.dataclass
        class State:
            params: list
            rest: object
            def __getattr__(self, name): print("getattr")

        matrices = []
        for _ in range(4):
            matrices.append(jax.numpy.ones((256, 256)))
        state = State(matrices, optax.adam(1e-3).init(matrices))
        for _ in range(2):
            message = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate {requested} bytes."
            raise jax.errors.JaxRuntimeError(message)
    """
    done = keras_forks.run(dedent(source), tmp_path / "job")
    cause = done.diagnosis.causes[0]
    held = cause.values["held"]
    assert (held["weights"], held["optimizer_state"], held["kept"]) == (2**20, 2**21 + 4, 0)
    assert words in cause.fix[0]
    assert done.stdout == ""


def test_building_and_copying_modules_works_as_without_the_agent(torch_forks, tmp_path):
    done = torch_forks.run(
        IMPORTS
        + dedent("""
            import copy, gc, pickle, weakref

            def loss(x):
                return nn.MSELoss().forward(x, x + 1)

            class Block(nn.Module):
                def __init__(self, width):
                    options = locals()
                    del options["self"]
                    super().__init__()
                    self.layer = nn.Linear(width, width)
                    assert "self" not in options and options["width"] == width

            Block(2)
            layer = pickle.loads(pickle.dumps(copy.deepcopy(nn.Linear(2, 2))))
            alive = weakref.ref(layer)
            del layer
            print(alive(), torch.compile(loss, backend="eager", fullgraph=True)(torch.ones(2)))
        """),
        tmp_path / "job",
    )
    assert (done.stdout, done.observations) == ("None tensor(1.)\n", []), done.stderr
