import json

import pytest

from tests.agent.libraries import needs
from tests.state import faults
from tests.state.running import HERE, Forks

pytestmark = pytest.mark.slow


def edited(source, edits):
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    return source


def check(forks, fault, folder, device="cpu"):
    """The report names the line or the sample, and the program is well after its first fix."""
    healthy = (HERE / "programs" / f"{fault.program}.py").read_text()
    healthy = healthy.replace('= "cpu"', f'= "{device}"')
    source = edited(healthy, fault.edits)
    run = forks.run(source, folder / "faulty")
    cause = run.diagnosis.causes[0]
    assert (cause.id, cause.confidence != "possible") == (fault.cause, True), run.stderr
    if fault.line:
        assert fault.line in source.splitlines()[cause.location.line - 1]
    assert fault.fix in cause.fix[0]
    assert {name: cause.values.get(name) for name in fault.values} == fault.values
    assert "not_for_the_record" not in json.dumps(run.observations)
    cured = edited(source, fault.cure) if fault.cure else healthy
    if cured not in forks.known_healthy:
        forks.known_healthy.add(cured)
        run, bare = forks.run(cured, folder / "cured"), forks.run(cured, folder / "bare", bare=True)
        assert (run.status, run.diagnosis.outcome) == (0, "no-failure"), run.stderr
        assert [seen for seen in run.observations if seen["effect"] != "latent"] == []
        assert run.stdout.splitlines()[-1] == bare.stdout.splitlines()[-1]
    return cause


def cases(*groups):
    return pytest.mark.parametrize(
        "fault", [pytest.param(fault, id=name) for each in groups for name, fault in each.items()]
    )


@pytest.fixture(scope="module")
def trainer_forks():
    needs("lightning", "transformers")
    with Forks("lightning", "transformers.trainer", "transformers.models.resnet") as forks:
        yield forks


@cases(faults.TORCH, faults.LATER_TORCH)
def test_plain_loops(torch_forks, fault, tmp_path, device):
    check(torch_forks, fault, tmp_path, device)


@cases(faults.PHOTOS, faults.MEMORY)
def test_samples_and_memory(torch_forks, fault, tmp_path):
    needs("PIL")
    check(torch_forks, fault, tmp_path)


@cases(faults.LIGHTNING, faults.TRAINER, faults.LATER_TRAINERS)
def test_trainers(trainer_forks, fault, tmp_path):
    check(trainer_forks, fault, tmp_path)


@cases(faults.KERAS, faults.JAX, faults.OTHERS_MEMORY, faults.LATER_OTHERS)
def test_keras_and_jax(keras_forks, fault, tmp_path):
    check(keras_forks, fault, tmp_path)
