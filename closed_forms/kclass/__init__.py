"""The K-class: a gamma density times a quartic K. PyTensor code shares these formulas."""
