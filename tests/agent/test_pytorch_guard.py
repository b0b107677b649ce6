import sys

import pytest

from tests.agent.harness import FRAMEWORK_PYTHON, JOBS, only_finding, play, run, source_line
from tests.agent.libraries import needs
from tests.support import EXAMPLES

pytestmark = pytest.mark.slow

SKIPS_BAD_BATCHES = """
import contextlib, torch, torch.nn.functional as F
model, inputs = torch.nn.Linear(2, 2), torch.ones(1, 2)
for _ in range(2000):
    with contextlib.suppress(IndexError):
        F.cross_entropy(model(inputs), torch.tensor([2]))
F.cross_entropy(model(inputs * torch.nan), torch.tensor([1])).backward()
"""

LABEL, EMBEDDING = "label-out-of-range", "embedding-index-out-of-range"
LOSS_INPUT, INDEX = "loss-input-out-of-range", "tensor-index-out-of-range"
FAULTS = {
    "label": (LABEL, 7, 4),
    "label_beside_ignored": (LABEL, 7, 4),
    "label_among_many": (LABEL, 7, 4),
    "label_negative": (LABEL, -1, 4),
    "label_unbatched": (LABEL, 7, 4),
    "label_of_pixel": (LABEL, 255, 4),
    "label_subclass": (LABEL, 7, 4),
    "label_inference": (LABEL, 7, 4),
    "label_margin": (LABEL, 7, 4),
    "label_fused": (LABEL, 7, 4),
    "label_fused_unreduced": (LABEL, 7, 4),
    "one_hot": (LABEL, 7, 4),
    "one_hot_inference": (LABEL, 7, 4),
    "one_hot_negative": (LABEL, -1, None),
    "embedding": (EMBEDDING, 7, 5),
    "embedding_max_norm": (EMBEDDING, 7, 5),
    "embedding_bag": (EMBEDDING, 7, 5),
    "position": (EMBEDDING, 4, 4),
    "bce_input": (LOSS_INPUT, 1.5, None),
    "bce_nan": (LOSS_INPUT, "nan", None),
    "bce_target": (LOSS_INPUT, 255, None),
}
BLOCKING_FAULTS = {
    "subscript": (INDEX, -7, 3),
    "assignment": (INDEX, 7, 5),
    "index_select": (INDEX, 7, 5),
    "gather": (INDEX, -100, 3),
    "scatter": (INDEX, 7, 3),
    "scatter_add": (INDEX, 7, 3),
    "multinomial": ("invalid-probabilities", "nan", None),
    "multinomial_empty": ("invalid-probabilities", 0, None),
}


@pytest.fixture(scope="module")
def bare():
    return play("torch_faults.py", bare=True)


@pytest.fixture(scope="module")
def blocking(device):
    return play("torch_faults.py", FIRSTFAULT_TEST_DEVICE=device, FIRSTFAULT_BLOCKING="1")


def assert_reported(outcome, on_a_bare_cpu, expected):
    finding = only_finding(outcome)
    values = finding["values"]
    assert (finding["cause"], values["value"], values.get("limit")) == expected
    assert (finding["effect"], finding["confidence"]) == ("fatal", "confirmed")
    assert outcome["error"] == on_a_bare_cpu["error"]
    assert outcome["message"].startswith(on_a_bare_cpu["message"].rstrip())
    assert finding["summary"] in outcome["message"]
    assert f"torch_faults.py:{finding['line']}" in outcome["message"]


@pytest.mark.parametrize("name", FAULTS | BLOCKING_FAULTS)
def test_raises_what_the_cpu_raises_and_adds_the_values(blocking, bare, name):
    if name not in bare:
        pytest.skip("this version of PyTorch lacks the operator")
    assert_reported(blocking[name], bare[name], (FAULTS | BLOCKING_FAULTS)[name])


@pytest.mark.skipif(
    sys.version_info < (3, 11) or sys.executable != FRAMEWORK_PYTHON,
    reason="Python before 3.11 cannot drop a frame",
)
def test_tracebacks_have_no_frame_of_ours(blocking, bare):
    for name in FAULTS.keys() & bare.keys() | BLOCKING_FAULTS.keys():
        frames = blocking[name]["frames"]
        # A fused loss is refused before its Python kernel starts.
        assert frames == bare[name]["frames"][: len(frames) if "fused" in name else None], name


@pytest.mark.parametrize("name", ["wrong_dtype", "wrong_shape"])
def test_a_call_that_fails_for_another_reason_is_left_alone(blocking, bare, name, device):
    assert blocking[name]["findings"] == []
    assert blocking[name]["error"]
    assert device != "cpu" or blocking[name]["message"] == bare[name]["message"]


def test_names_the_layer_and_fits_the_advice_to_it(blocking):
    finding = only_finding(blocking["position"])
    assert finding["values"]["layer"] == "tables.position"
    assert "truncation" in finding["fix"][0]
    assert source_line(finding).startswith('return self.tables["position"]')


def test_indexing_is_checked_only_when_blocking():
    outcomes = play("torch_faults.py")
    assert {name for name, each in outcomes.items() if each["findings"]} == FAULTS.keys() & outcomes


def test_the_device_works_after_the_faults(blocking):
    assert blocking["next_call"]["result"] == 3


def test_the_device_assert_example():
    job = run("train.py", cwd=EXAMPLES / "device-assert")
    (finding,) = [seen for seen in job.events("observation") if seen["effect"] != "state"]
    assert finding["values"] == {
        "value": 27,
        "limit": 12,
        "sample": 87,
        "layer": "CrossEntropyLoss",
    }
    assert finding["line"] == 23
    assert job.status == 1
    assert job.events("exception")[0]["type"] == "IndexError"


@pytest.fixture(scope="module")
def loaders(device):
    return play("torch_loaders.py", FIRSTFAULT_TEST_DEVICE=device)


@pytest.mark.parametrize(
    "name",
    [
        "workers",
        "second_epoch_of_persistent_workers",
        "out_of_order",
        "fetched_ahead",
        "nested_subsets",
        "own_collate_with_stored_labels",
        "own_collate_with_tensors",
        "shifted_tokens",
    ],
)
def test_names_the_sample(loaders, name):
    assert only_finding(loaders[name])["values"] == {"value": 27, "limit": 12, "sample": 87}


@pytest.mark.parametrize("name", ["unknown_own_collate", "unknown_mixed_up", "unknown_stream"])
def test_never_guesses_the_sample(loaders, name):
    assert only_finding(loaders[name])["values"] == {"value": 27, "limit": 12}


def test_never_reads_a_sample_again(loaders):
    assert loaders["most_reads_of_a_sample"]["result"] == 1


def test_under_trainers(device):
    needs("transformers", "lightning")
    outcomes = play("torch_trainers.py", FIRSTFAULT_TEST_DEVICE=device)
    label, token, smoothed, lightning = map(only_finding, outcomes.values())
    assert (smoothed["cause"], smoothed["values"]) == (
        LABEL,
        {"value": 5, "limit": 3, "sample": 21},
    )
    assert label["values"] == {"value": 5, "limit": 3, "sample": 21, "layer": "CrossEntropyLoss"}
    assert source_line(label).endswith(".train()")
    layer = "bert.embeddings.word_embeddings"
    assert token["values"] == {"value": 20, "limit": 20, "sample": 21, "layer": layer}
    assert lightning["values"] == {"value": 5, "limit": 3, "sample": 21, "layer": "criterion"}
    assert source_line(lightning).startswith("return self.criterion(")


def test_healthy_jobs_are_bit_identical_and_warn_the_same():
    expected = play("torch_healthy.py", bare=True)
    outcomes = play("torch_healthy.py", FIRSTFAULT_BLOCKING="1")
    for name, outcome in outcomes.items():
        assert outcome == expected[name], name
    assert {name: each["message"] for name, each in outcomes.items() if each["error"]} == {}
    assert outcomes["attaching_draws_no_random_number"]["result"]


def test_ddp_is_bit_identical_and_its_ranks_are_known():
    expected = run(JOBS / "torch_ddp.py", bare=True, python=FRAMEWORK_PYTHON)
    job = run(JOBS / "torch_ddp.py", python=FRAMEWORK_PYTHON)
    assert job.status == 0, job.stderr
    assert job.stdout.splitlines()[-1] == expected.stdout.splitlines()[-1]
    assert job.events("observation") == []
    ranks = {(each["rank"], each["world_size"], each["timeout"]) for each in job.events("rank")}
    assert ranks == {(0, 2, 240), (1, 2, 240)}


@pytest.fixture(scope="module")
def in_process():
    outcomes = play("torch_in_process.py", bare=True)
    return {name: each["result"] or each["message"] for name, each in outcomes.items()}


def test_guards_stay_until_the_last_installation_is_removed(in_process):
    messages, findings, restored = in_process["twice_then_removed"]
    assert [message.count("firstfault:") for message in messages] == [1, 1, 0]
    assert findings == [1, 2]
    assert restored


def test_a_bug_in_a_check_never_reaches_the_job(in_process):
    assert in_process["faulty_check"] == [0, "Target 7 is out of bounds."]


def test_works_where_kernels_get_no_keyset(in_process):
    assert in_process["without_keysets"] == [
        True,
        2,
        {"value": 2, "limit": 2, "layer": "Embedding"},
    ]


def test_says_so_when_it_cannot_attach(in_process):
    guard, message = in_process["private_interface_gone"]
    assert "torch.bounds" not in guard["probes"]
    assert "Library" in guard["reason"]
    assert message == "Target 7 is out of bounds."


def test_errors_that_the_job_catches_leave_room_for_a_later_finding():
    job = run("-c", SKIPS_BAD_BATCHES, python=FRAMEWORK_PYTHON)
    assert job.status == 0, job.stderr
    effects = [each["effect"] for each in job.events("observation")]
    assert 100 < effects.count("fatal") < 2000
    assert effects[-1] == "lasting"
