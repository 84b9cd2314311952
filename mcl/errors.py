"""The errors that are the user's to fix."""


class UserError(ValueError):
    """Bad input or settings. The message says what was expected, what was found and what to do."""


class DivergedError(UserError):
    """The loss or a weight is no longer finite."""
