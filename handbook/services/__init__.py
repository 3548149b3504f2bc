"""The use cases. Each takes the acting user, checks the role, writes and audits in one transaction."""
