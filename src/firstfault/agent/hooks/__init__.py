"""Where probes listen. A hook is a class that takes a `Patches` and offers events.

`probe.hook(Steps)` installs it on the first call, and gives every probe the same one.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Optional

    Listener = Callable[..., object]
    Failed = Optional[Callable[[Exception], object]]
    Subscription = tuple[tuple[Listener, Failed], Optional["Gate"]]


class Gate:
    """Listeners that were subscribed with it are skipped, at no cost, unless it is due."""

    _is_due = False
    _events: frozenset[Event] = frozenset()

    @property
    def is_due(self) -> bool:
        return self._is_due

    @is_due.setter
    def is_due(self, is_due: bool) -> None:
        if is_due != self._is_due:
            self._is_due = is_due
            for event in self._events:
                event._choose()


class Event:
    """Something that happens in the job. Probes subscribe through `probe.on`."""

    def __init__(self) -> None:
        # Both are replaced whole, for other threads.
        self._subscriptions: tuple[Subscription, ...] = ()
        self.listeners: list[tuple[Listener, Failed]] = []  # those that are due

    def subscribe(
        self, listener: Listener, when: Gate | None = None, failed: Failed = None
    ) -> Callable[[], None]:
        """`failed` takes the listener's errors, which otherwise end the event."""
        subscription = (listener, failed), when

        def cancel() -> None:
            self._subscriptions = tuple(s for s in self._subscriptions if s is not subscription)
            self._choose()

        if when is not None:
            when._events |= {self}
        self._subscriptions += (subscription,)
        self._choose()
        return cancel

    def emit(self, *args: object) -> Exception | None:
        """Calls each listener, until one returns an exception for the hook to raise."""
        for listener, failed in self.listeners:
            try:
                result = listener(*args)
            except Exception as error:
                if failed is None:
                    raise
                failed(error)
                continue
            if result is not None and isinstance(result, Exception):
                return result
        return None

    def _choose(self) -> None:
        self.listeners = [each for each, gate in self._subscriptions if not gate or gate._is_due]
