"""Posteriors of coefficients without MCMC: the mode, and importance sampling around it."""
