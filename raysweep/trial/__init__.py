"""One trial: planning its stages, running and evaluating them, and loading its model."""
