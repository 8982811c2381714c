"""The errors that the command line prints as one line."""


class InputError(ValueError):
    """The data or the settings cannot be used; the message names the cause."""


class FitError(RuntimeError):
    """Inference broke down, and there is no result to keep."""
