"""Training the online mode on replayed trials, where steps are few."""
