"""Schema, migrations, views and queries. It stores plain values and knows nothing of agents or Ray."""
