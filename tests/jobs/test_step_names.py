from importlib import import_module

import pytest

from core.jobs.registry import KINDS, STEP_PATHS, get_step_name, load_step
from tests.jobs import steps

RELEASED_STEP_NAMES = import_module("core.jobs.migrations.0002_step_names").STEP_NAMES


def test_every_released_step_name_is_still_registered():
    assert set(RELEASED_STEP_NAMES.values()) <= STEP_PATHS.keys()


def test_every_registered_name_round_trips_through_its_function():
    names = {name: get_step_name(load_step(name), KINDS["sweep"]) for name in STEP_PATHS}

    # Two retired steps, which stored jobs still name, share one function.
    assert names == {name: name for name in STEP_PATHS} | {"matching:assemble_index": "matching:read_key_range"}


def test_every_built_in_kind_starts_from_a_named_step():
    unnamed = [kind.name for kind in KINDS.values() if kind.step not in STEP_PATHS]
    assert [name for name in unnamed if not name.startswith("test_")] == []


def test_a_kind_with_named_steps_cannot_queue_an_unnamed_one():
    with pytest.raises(LookupError, match=r"tests\.jobs\.steps\.write_group of kind 'sweep' has no name"):
        get_step_name(steps.write_group, KINDS["sweep"])
