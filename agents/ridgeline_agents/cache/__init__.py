"""Files by hash."""
