"""What the commands that talk to a cluster do. Imported only once such a command runs."""
