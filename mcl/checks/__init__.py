"""The contract that every learner must keep, as checks that run on toy problems."""
