"""Bounds over priors by reweighting: the likelihood is evaluated once, on nodes or draws."""
