"""The joins by time: as-of and between."""
