"""Where an executor keeps blocks."""
