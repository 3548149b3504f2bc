from handbook.admin import approvals, candidates, conflicts, dead_letters, lists, runs

__all__ = ["approvals", "candidates", "conflicts", "dead_letters", "lists", "runs"]
