"""The objectives: targets, losses and their gradients."""
