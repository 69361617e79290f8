"""Sets outputs against the reference's and against labels. Arrays in, figures out."""
