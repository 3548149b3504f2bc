"""Matching as pure functions over arrays. This package imports neither Django nor the database.

A record is identified by its index among a type's records, sorted by source and key. Ties are broken by that order or
by a hash of the source and key, so no result depends on the load order, the chunk size or the number of workers.

The stages, in order: `index` (with `fields`, `placeholders`, `tokens` and `blocking`), `comparison`,
`scoring` (with `training`, `weights` and `assignment`) and `clustering`.
"""
