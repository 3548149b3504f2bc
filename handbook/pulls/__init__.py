"""Reading every row of a file, an HTTP feed or a SQL query, as messages for the replica."""
