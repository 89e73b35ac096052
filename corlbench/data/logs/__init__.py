"""Users' logs: from files and arrays to checked episodes."""
