"""From a table to a fitted result."""
