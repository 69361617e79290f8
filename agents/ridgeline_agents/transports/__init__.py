"""How tasks reach an agent."""
