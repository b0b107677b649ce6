"""The probes for training that is silently wrong: each fault, its fix, and healthy look-alikes."""

import json
import re
from functools import cache
from pathlib import Path

import pytest

from tests.agent.harness import JOBS as JOB_FOLDER
from tests.agent.harness import only_finding, play, run, source_line
from tests.agent.libraries import needs

pytestmark = pytest.mark.slow

JOBS = {
    "loops": ("training_faults.py", [], {}),
    "ranks": ("training_ranks.py", [], {}),
    "trainers": ("training_trainers.py", ["transformers", "lightning", "peft"], {}),
    "tensorflow": ("training_keras.py", ["keras", "tensorflow"], {"KERAS_BACKEND": "tensorflow"}),
    "jax": ("training_keras.py", ["keras", "jax"], {"KERAS_BACKEND": "jax"}),
}
NOTES = {"module-gets-no-gradient", "module-in-no-optimizer"}


@cache
def played(job, device):
    script, libraries, variables = JOBS[job]
    needs(*libraries)
    found = play(script, FIRSTFAULT_TEST_DEVICE=device, **variables)
    assert {name: each["message"] for name, each in found.items() if each["error"]} == {}
    return found


def outcomes(job, kind, device="cpu"):
    named = {name.rpartition(" ")[::2]: each for name, each in played(job, device).items()}
    found = {name: each for (name, its_kind), each in named.items() if its_kind == kind}
    assert found
    return found


def faults(job, device="cpu"):
    return {name: only_finding(each) for name, each in outcomes(job, "faulty", device).items()}


def rule_marked_at(finding):
    """The comment that ends the cited statement."""
    rest = Path(finding["path"]).read_text().splitlines()[finding["line"] - 1 :][:3]
    return re.search(r"  # ([a-z-]+)$", "\n".join(rest), re.MULTILINE)[1]


each_job = pytest.mark.parametrize("job", JOBS)


def test_the_checks_of_plain_loops_on_each_device(device):
    found = faults("loops", device)
    assert [name for name, each in found.items() if each["rule"] != rule_marked_at(each)] == []
    assert [
        name for name, each in outcomes("loops", "fixed", device).items() if each["findings"]
    ] == []


@each_job
def test_each_fault_is_found_at_its_line(job):
    for name, finding in faults(job).items():
        assert finding["rule"] == rule_marked_at(finding), name
        assert finding["effect"] == ("note" if finding["rule"] in NOTES else "lasting"), name
        assert finding["summary"], name
        assert finding["fix"], name


def test_a_late_fault_is_reported_within_20_steps_wherever_it_starts():
    job = run(JOB_FOLDER / "training_late.py", bare=True, OMP_NUM_THREADS="1")
    assert job.status == 0, job.stderr
    for fault, delays in json.loads(job.stdout).items():
        assert set(delays) <= set(range(1, 21)), fault


def test_replicas_that_part_late_are_reported_within_20_steps_unless_they_are_averaged():
    job = run(JOB_FOLDER / "training_late_ranks.py", bare=True, OMP_NUM_THREADS="1")
    assert job.status == 0, job.stderr
    faulty, mended = json.loads(job.stdout)
    for fault, delays in faulty.items():
        assert set(delays) <= set(range(1, 21)), fault
    for program, delays in mended.items():
        assert set(delays) == {None}, program


@each_job
def test_its_fix_silences_it(job):
    assert [name for name, each in outcomes(job, "fixed").items() if each["findings"]] == []


@each_job
def test_a_healthy_program_draws_no_warning(job):
    found = [(n, f) for n, each in outcomes(job, "healthy").items() for f in each["findings"]]
    assert [(name, each["summary"]) for name, each in found if each["effect"] != "note"] == []


@each_job
def test_a_healthy_program_gives_the_same_bits_without_the_probes(job):
    watched, bare = outcomes(job, "healthy"), outcomes(job, "bare")
    assert [name for name in bare if bare[name]["result"] != watched[name]["result"]] == []


@pytest.mark.parametrize(
    ("job", "name", "values"),
    [
        ("loops", "head_replaced", {"module": "head"}),
        ("loops", "eval_after_validation", {"step": 204}),
        ("loops", "schedule_ends_late_but_early", {"step": 101, "scheduler": "PolynomialLR"}),
        ("loops", "prefix_too_many", {"prefix": "module.", "matched": 0}),
        ("loops", "compiled_for_each_length", {"argument": "batch"}),
        ("ranks", "wrapper_bypassed", {"step": 2, "ranks": [0, 1]}),
        ("tensorflow", "schedule_counts_epochs", {"step": 4}),
        ("tensorflow", "python_number", {"argument": "number"}),
        ("tensorflow", "every_length", {"argument": "batch"}),
        ("tensorflow", "fit_with_every_length", {"argument": "x"}),
        ("jax", "fit_with_every_length", {"argument": "x"}),
        ("jax", "settings_with_a_rate", {"argument": "settings.rate"}),
        ("jax", "python_number", {"argument": "number"}),
        ("jax", "every_length", {"argument": "batch"}),
    ],
)
def test_a_finding_names_what_it_saw(job, name, values):
    assert faults(job)[name]["values"].items() >= values.items()


@pytest.mark.parametrize("name", ["python_number", "static_by_a_decorator"])
def test_the_fix_names_the_line_that_makes_the_argument_static(name):
    path, line = re.search(r"set at (.+):(\d+)\)", faults("jax")[name]["fix"][0]).groups()
    assert "=() if fixed else" in source_line({"path": path, "line": int(line)})


@pytest.mark.parametrize("name", ["prefix_too_many", "prefix_missing"])
def test_the_code_in_a_fix_mends_the_keys(name):
    finding = faults("loops")[name]
    scope = {"state": {finding["details"]["given"]: 1}}
    exec(finding["fix"][0].splitlines()[-1].strip(), scope)
    assert scope["state"] == {finding["details"]["wanted"]: 1}


@pytest.mark.parametrize("job", ["tensorflow", "jax"])
@pytest.mark.parametrize("form", ["eager", "compiled"])
def test_a_loop_of_ones_own_draws_the_value_that_it_differentiates(job, form):
    losses, curve = outcomes(job, "curve")[form]["result"]
    assert curve[:4] == [[step, loss] for step, loss in enumerate(losses[:4], 1)]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("wrapper_bypassed_late", "through the wrapper"),
        ("scheduler_on_one_rank", "Step the scheduler"),
        ("loaded_on_one_rank", "Load the weights"),
        ("teacher_loaded_on_one_rank", "Load the weights"),
    ],
)
def test_the_first_fix_fits_the_way_that_replicas_came_to_differ(name, advice):
    assert advice in faults("ranks")[name]["fix"][0]


def test_replicas_are_compared_on_each_device(device):
    found = play("training_replicas.py", FIRSTFAULT_TEST_DEVICE=device)
    assert found["healthy"]["findings"] == []
    assert only_finding(found["bypassed"])["cause"] == "ranks-diverged"
    assert source_line(only_finding(found["decayed on one"])).strip() == "decay.step()"
