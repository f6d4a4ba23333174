"""What is known at a point of a program, and how that is forked and merged."""
