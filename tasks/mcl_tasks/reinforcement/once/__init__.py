"""Adapting once (MCL, section 4.2): explore at random, adapt to those rollouts, and then act."""
