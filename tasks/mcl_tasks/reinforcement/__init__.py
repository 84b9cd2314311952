"""Meta-RL on Gymnasium environments."""
