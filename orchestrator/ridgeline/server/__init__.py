"""What `ridgeline serve` runs: the HTTP API around a served lab."""
