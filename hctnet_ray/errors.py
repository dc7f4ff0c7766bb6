"""The two ways in which a command fails without a traceback."""


class InputError(ValueError):
    """The data, settings or resources cannot be used. The message names the cause and the fix."""


class StudyError(RuntimeError):
    """Work was started and some of it failed. What finished is kept."""
