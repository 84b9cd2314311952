"""The online mode: a trial is several episodes of one task, and the learner adapts at every step.

A trial is a sequence of rows, one per observation. An episode's last observation has a row too, in which no action
is taken. That is how Gymnasium's vector environments count steps.
"""
