"""The public functions: they check and document, and leave the work to frame/ and bag/."""
