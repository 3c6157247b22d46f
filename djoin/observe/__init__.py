"""Counters and per-task statistics."""
