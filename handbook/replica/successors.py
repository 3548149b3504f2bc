"""An archived entry may name the entry that replaced it, as `replaced_by`."""

from collections.abc import Iterable, Mapping

import orjson

from handbook.definitions.schema import ListSchema
from handbook.keys import get_external_id
from handbook.replica import lookup
from handbook.replica.rows import Batch, Row
from handbook.replica.unique_values import describe_row, find_taken_values


def find_successor_problems(schema: ListSchema, batch: Batch, successors: Mapping[str, str]) -> dict[str, str]:
    """By key, why the entry cannot be replaced with `successors[key]`. `batch` must hold both, as they are before."""
    problems = {}
    for key, successor_key in successors.items():
        if key == successor_key:
            problems[key] = "An entry cannot replace itself."
        elif _is_on_cycle(key, successors):
            problems[key] = f"Replacing it with {get_external_id(successor_key)} would form a cycle."
        elif problem := _find_problem(schema, batch, key, batch.rows[successor_key]):
            problems[key] = problem
    return problems


def follow_replacements(list_name: str, states: dict[str, str]) -> dict[str, str]:
    """By id, the id at the end of the chain of each replaced entry in `states`. Adds the chains' states to `states`."""
    requested_ids, successor_by_id = list(states), dict[str, str]()
    new_states = dict(states)
    while successors := _get_successors(new_states.items()):
        successor_by_id |= successors
        new_states = lookup.get_states(list_name, set(successors.values()) - states.keys())
        states |= new_states
    return {id: _get_chain(id, successor_by_id)[-1] for id in requested_ids if id in successor_by_id}


def _find_problem(schema: ListSchema, batch: Batch, key: str, successor: Row) -> str | None:
    if successor.is_live:
        return None
    if successor.blocked and successor.held_event:
        taken = find_taken_values(schema, batch, successor.key, successor.held_event.values)
        if taken is None or taken.owner_keys == (key,):
            return None
        return f"Its successor {get_external_id(successor.key)} is a dead letter. {taken.text}"
    if successor.values is None:
        return f"Its successor must be a live {schema.label}, and none has the id {get_external_id(successor.key)!r}."
    cycle = ", and was replaced by this entry" if successor.replaced_by == get_external_id(key) else ""
    return f"Its successor must be live, and {describe_row(schema, successor)} is archived{cycle}."


def _get_successors(states: Iterable[tuple[str, str]]) -> dict[str, str]:
    pairs = ((id, orjson.loads(state).get("replaced_by")) for id, state in states if '"replaced_by":' in state)
    return {id: successor_id for id, successor_id in pairs if successor_id is not None}


def _is_on_cycle(key: str, successors: Mapping[str, str]) -> bool:
    return successors.get(_get_chain(key, successors)[-1]) == key


def _get_chain(start: str, successors: Mapping[str, str]) -> list[str]:
    """`start` and its successors in turn, each once."""
    chain, current = {start: None}, start
    while (current := successors.get(current, start)) not in chain:
        chain[current] = None
    return list(chain)
