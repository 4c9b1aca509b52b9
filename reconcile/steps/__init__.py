"""The steps of a plan. Each can be repeated, so a run may be cut off anywhere."""
