import types
import warnings

import pytest

from firstfault.agent.hooks import Event, Gate
from firstfault.agent.patches import Patches


def test_a_warning_from_an_observed_function_still_names_its_caller():
    library = types.SimpleNamespace(load=lambda: warnings.warn("old", stacklevel=2))
    calls = []
    Patches().observe(library, "load", after=calls.append)
    with pytest.warns(UserWarning, match="old") as caught:
        library.load()
    assert calls == [None]
    assert caught[0].filename == __file__


def test_a_listener_is_skipped_unless_its_gate_is_due():
    event, gate, heard = Event(), Gate(), []
    cancel = event.subscribe(heard.append, when=gate)
    event.emit(1)
    gate.is_due = True
    event.emit(2)
    gate.is_due = False
    event.emit(3)
    cancel()
    gate.is_due = True
    event.emit(4)
    assert heard == [2]
