"""The gradient index: each value of each feature as the number of its bin."""
