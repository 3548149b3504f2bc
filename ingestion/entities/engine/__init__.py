"""The work on rows, which needs Polars. Nothing that loads with Django imports it at the top."""
