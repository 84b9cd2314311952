"""Training and testing any learner on any tasks."""
