"""What runs inside a frame join's tasks: reading batches, matching, validating, making output."""
