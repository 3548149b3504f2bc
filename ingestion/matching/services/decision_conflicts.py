"""Finds a conflict between a new decision and the earlier ones. The verdict *same* is transitive."""

from collections import defaultdict
from collections.abc import Sequence

from ingestion.matching.models import Decision, RecordKey, Verdict


def describe_conflict(new: Decision, earlier: Sequence[Decision], *, unique_sources: bool) -> str:
    """Return an explanation of the conflict, or the empty string if there is none."""
    left_chains, right_chains = _find_same_chains(new.left, earlier), _find_same_chains(new.right, earlier)
    if new.verdict == Verdict.DIFFERENT:
        return _cite_decisions(left_chains[new.right]) if new.right in left_chains else ""
    for decision in earlier:
        for left, right in (decision.left, decision.right), (decision.right, decision.left):
            if decision.verdict == Verdict.DIFFERENT and left in left_chains and right in right_chains:
                return _cite_decisions([*left_chains[left], decision, *reversed(right_chains[right])])
    if unique_sources and new.right not in left_chains:
        left_by_source = {record.source: record for record in left_chains}
        for right, right_chain in right_chains.items():
            if (same_source := left_by_source.get(right.source)) is not None:
                conflict = f"{same_source} and {right} would be in one cluster, but the type has `unique_sources`."
                chain = left_chains[same_source] + right_chain
                return f"{conflict} {_cite_decisions(chain)}" if chain else conflict
    return ""


def _find_same_chains(start: RecordKey, decisions: Sequence[Decision]) -> dict[RecordKey, list[Decision]]:
    """Return each record that *same* decisions connect to `start`, with a shortest chain of them (breadth-first)."""
    edges = defaultdict(list)
    for decision in decisions:
        if decision.verdict == Verdict.SAME:
            edges[decision.left].append((decision.right, decision))
            edges[decision.right].append((decision.left, decision))
    chains: dict[RecordKey, list[Decision]] = {start: []}
    queue = [start]
    for record in queue:
        for neighbor, decision in edges[record]:
            if neighbor not in chains:
                chains[neighbor] = [*chains[record], decision]
                queue.append(neighbor)
    return chains


def _cite_decisions(chain: list[Decision]) -> str:
    citations = (f"{decision} (decision {decision.pk}, by {decision.decided_by.username})" for decision in chain)
    return (
        f"It was decided that {'; '.join(citations)}. Withdraw {'that' if len(chain) == 1 else 'one of those'} first."
    )
