"""Sweeps: what to train next, and the Ray machinery that trains it."""
