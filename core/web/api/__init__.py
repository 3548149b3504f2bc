"""Authentication, encoding, errors and pagination of the API."""
