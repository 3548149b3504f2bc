"""Reading and writing table files. `reader` gives cells as text, and `rows` parses them into typed fields.

`options`, `schema`, `numbers`, `header`, `constants` and the exports load without Polars.
"""
