"""Define the interfaces through which the engine uses an objective."""
