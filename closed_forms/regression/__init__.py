"""The likelihood and prior of a regression for a hidden trait, in NumPy."""
