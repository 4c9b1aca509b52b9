"""What a plan changes, worked out and shown for `diff`, `tree` and `history`."""
