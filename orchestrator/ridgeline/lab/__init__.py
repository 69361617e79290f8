"""Where sweeps run: the Lab interface, the coordinator, and Ray."""
