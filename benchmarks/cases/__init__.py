"""One module of measurements for each part of the package."""
