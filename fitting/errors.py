class InputError(ValueError):
    """Measurements, a file or an option that cannot be used. The message names the cause."""
