"""Looking before acting. The program and the commands share it, and it changes nothing."""
