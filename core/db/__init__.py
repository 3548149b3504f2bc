"""Raw SQL, COPY, advisory locks and connection errors."""
