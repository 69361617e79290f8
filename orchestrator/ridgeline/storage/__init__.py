"""What Ridgeline keeps: results, models, bundles and a machine's settings."""
