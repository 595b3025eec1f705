"""The scalers: parameters, validation and fitted attributes."""
