"""Adaptive quadrature for many one-dimensional densities at once, with error estimates."""
