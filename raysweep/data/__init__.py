"""Datasets: finding, decoding, splitting and augmenting them."""
