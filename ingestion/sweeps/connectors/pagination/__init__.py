"""The paging types of the HTTP connector."""
