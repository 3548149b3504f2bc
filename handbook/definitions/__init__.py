"""List definitions: their format, their validation, and the catalog that compiles them."""
