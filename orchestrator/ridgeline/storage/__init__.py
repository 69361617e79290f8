"""What a lab keeps: results, models and bundles."""
