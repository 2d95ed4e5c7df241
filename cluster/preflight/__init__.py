"""The checks that run before anything is declared. The program and the commands share them."""
