"""Pages: the offline report, and the same views served by the lab."""
