"""The bases of the admin and the API, middleware and error pages."""
