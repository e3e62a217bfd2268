"""Exact inference for randomized-response surveys, on arrays of counts."""
