"""Files as pieces that tasks read straight into batches."""
