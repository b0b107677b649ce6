import pytest

from tests.agent.harness import play, source_line

pytestmark = pytest.mark.slow

# The rule, some of its values, and words of its summary or first fix.
FAULTS = {
    "mask_beside_the_fault": ("nan-from-operation", {"operation": "log", "sample": 9}, "got 0"),
    "scaler_that_never_recovers": ("nan-from-operation", {"origin": "backward"}, "under the root"),
    "checkpointed": ("nan-from-operation", {"origin": "backward", "sample": 9}, "pow()"),
    "missing_target_masked_too_late": ("nan-in-input", {"sample": 9}, "before any arithmetic"),
    "sample_from_a_file": ("nan-in-input", {"sample": 9, "file": "9.pt"}, "9.pt"),
    "made_in_the_loop": ("nan-in-input", {"step": 3, "sample": 9}, "batch for step 3 was finite"),
    "last_batch_of_one": ("nan-from-operation", {"operation": "std", "step": 3}, "unbiased=False"),
    "half_precision_adam": ("nan-from-updates", {"origin": "update", "step": 1}, "0 in float16"),
    "spoiled_weights": ("nan-in-weights", {"step": 1}, "linear.weight already held NaN"),
    "spoiled_weights_that_are_read_late": ("nan-in-weights", {"step": 3}, "already held NaN"),
    "time_first": ("nan-in-input", {"step": 3, "sample": 9}, "column 3"),
    "log_of_an_unused_probability": ("nan-from-operation", {"sample": 9}, "log_softmax"),
    "updates_by_hand": ("nan-from-updates", {"origin": "update"}, "Lower the rate"),
    "exit_before_the_backward_pass": ("nan-in-input", {"sample": 9}, "infinity, in column 2"),
    "compiled": ("nan-not-traced", {"step": 3, "sample": 9}, "the model is compiled"),
    "with_a_collective": ("nan-not-traced", {"step": 3, "sample": 9}, "talks to other ranks"),
    "sharded": ("nan-not-traced", {"step": 3, "sample": 9}, "the model is sharded"),
    "late_gradient_under_a_stock_loss": ("nan-from-operation", {"step": 8, "sample": 29}, "sqrt"),
    "late_target_under_a_stock_loss": ("nan-in-input", {"step": 8, "sample": 29}, "NaN"),
    "late_root_in_place_of_a_stock_loss": ("nan-from-operation", {"sample": 29}, "sqrt"),
    "late_in_a_model_that_changes_its_input": ("nan-not-traced", {"sample": 417}, "repeated"),
    "late_and_raised_by_the_model": ("nan-from-operation", {"step": 105, "sample": 417}, "log()"),
    "late_and_by_chance": ("nan-from-operation", {"operation": "div"}, "divisor in Net"),
    "late_blow_up": ("nan-from-updates", {"step": 175}, "by step 174"),
    "late_sparse_gradient": ("nan-from-operation", {"step": 105}, "sqrt()"),
    "state_after_a_trace": ("nan-from-operation", {"step": 3, "sample": 9}, "log()"),
}


@pytest.fixture(scope="module")
def outcomes(device):
    outcomes = play("torch_nan_corners.py", FIRSTFAULT_TEST_DEVICE=device)
    assert {name: each["message"] for name, each in outcomes.items() if each["error"]} == {}
    for each in outcomes.values():
        each["findings"] = [seen for seen in each["findings"] if seen["cause"] == "non-finite-loss"]
    return outcomes


@pytest.mark.parametrize("name", FAULTS)
def test_reports_once_with_what_it_could_trace(outcomes, name):
    rule, values, words = FAULTS[name]
    (finding,) = outcomes[name]["findings"]
    assert finding["rule"] == rule
    assert finding["values"].items() >= values.items()
    assert words in finding["summary"] + finding["fix"][0]


@pytest.mark.parametrize(
    "name", ["scaler", "mask", "mended_gradients", "skipped_batch", "late_skipped_batch"]
)
def test_says_nothing_of_a_healthy_look_alike(outcomes, name):
    assert outcomes[f"healthy_{name}"]["findings"] == []


def test_the_healthy_scaler_did_skip_steps(outcomes):
    assert max(outcomes["healthy_scaler"]["result"]) < 2**20


def test_a_new_branch_of_the_loss_is_reported_at_once_and_placed_a_step_later(outcomes):
    at_once, placed = outcomes["new_branch_of_the_loss"]["findings"]
    assert (at_once["path"], at_once["values"]) == (None, placed["values"])
    assert source_line(placed).endswith("# the new branch")


def test_a_late_blow_up_is_told_from_every_step_before_it(outcomes):
    outcome = outcomes["blow_up_in_one_late_step_after_another"]
    peaks = [each["details"]["peak_step"] for each in outcome["findings"]]
    assert peaks == [step - 1 for step in outcome["result"]]


def test_a_late_fault_is_traced_in_its_own_step_wherever_that_falls(outcomes):
    found = [each["values"] for each in outcomes["in_one_late_step_after_another"]["findings"]]
    assert [(each["step"], each["operation"], each["sample"]) for each in found] == [
        (step, "log", 4 * step - 3) for step in range(120, 124)
    ]


def test_a_trace_leaves_attributes_buffers_and_random_numbers_alone(outcomes):
    traced, untraced = outcomes["state_after_a_trace"]["result"]
    assert traced == untraced


def test_a_trace_issues_no_collective(outcomes):
    assert outcomes["with_a_collective"]["result"] == 8


def test_holds_no_tensor_or_model_that_the_job_has_let_go(outcomes):
    assert outcomes["what_is_held"]["result"] == [True] * 5
    assert outcomes["what_is_held_after_usual_steps"]["result"] == [True] * 2


def test_pythons_trace_function_is_free_again_after_the_first_steps(outcomes):
    assert outcomes["trace_function_after_training"]["result"] == [None, None]
