"""Sets of priors, the search over them, and the three-parameter family."""
