"""The `matrix` suite: one base job, varied in one factor at a time, at 1,000 rows and at full size."""
