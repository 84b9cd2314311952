"""The online mode: a trial is several episodes of one task, and the learner adapts at every step."""
