from ninja import Router

from handbook.api import (
    approvals,
    conflicts,
    dead_letters,
    definitions,
    delivery,
    entries,
    lookup,
    review,
    runs,
    sources,
)

router = Router()
for module in (lookup, delivery, definitions, sources, runs, review, approvals, conflicts, dead_letters, entries):
    router.add_router("", module.router)
