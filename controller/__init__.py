"""The running process and the command line."""
