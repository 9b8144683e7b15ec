"""Raises KeyboardInterrupt at each place in the package where a signal's handler can."""

import gc
import itertools
import sys


def _is_interrupted(step, action):
    steps, raised, caught = itertools.count(), [], []

    def profile(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("flatverbs")
        # A generator that is being closed starts too, but no handler runs there.
        starts = event == "call" and frame.f_code.co_name != "<genexpr>"
        if ours and (starts or event == "c_return") and next(steps) == step:
            raised.append(f"{frame.f_code.co_name}, line {frame.f_lineno}")
            raise KeyboardInterrupt

    before = sys.getprofile()
    gc.disable()  # other packages' finalizers and callbacks would swallow the exception
    try:
        sys.setprofile(profile)
        action()
        sys.setprofile(before)  # a call, after which a finalizer's exception is raised
    except KeyboardInterrupt:
        caught.append(True)
    finally:
        sys.setprofile(before)
        gc.enable()
    assert bool(raised) == bool(caught), f"Ctrl-C was swallowed in {raised}"
    return raised[0] if raised else None


def each_interrupt(prepare, action):
    """Runs `prepare()` and an interrupted `action()` for each place in turn, and yields the place.

    The last run is not interrupted, and yields nothing.
    """
    for step in itertools.count():
        prepare()
        if not (place := _is_interrupted(step, action)):
            assert step, "the action runs no Python of ours"
            return
        yield place
