"""The data sets. Each has a `rows` module that implements `generator.RowReader`."""
