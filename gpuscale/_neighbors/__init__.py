"""The neighbours estimators: parameters, validation and fitted attributes."""
