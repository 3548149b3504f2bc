"""Files that jobs read, and the rows that they reject."""
