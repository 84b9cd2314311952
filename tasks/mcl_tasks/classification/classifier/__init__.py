"""The saved classifier, and the work around it."""
