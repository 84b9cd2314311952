"""The one error that is the user's to fix."""


class UserError(ValueError):
    """Bad input or settings. The message says what was expected, what was found and what to do."""
