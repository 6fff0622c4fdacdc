"""What a build tells its user: progress, the log, the report and the cause of a failure."""
