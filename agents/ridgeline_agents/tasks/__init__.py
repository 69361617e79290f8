"""The work that an agent does in its slot."""
