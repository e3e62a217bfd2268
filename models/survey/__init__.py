"""Randomized-response surveys."""
