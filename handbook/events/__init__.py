"""What a source can say about an entry, and how a decoded row becomes one of those messages."""
