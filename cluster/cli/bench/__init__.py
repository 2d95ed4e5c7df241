"""`bench`: how fast the program and the commands are, in the sandbox."""
