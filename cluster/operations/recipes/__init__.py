"""One module per recipe. Each turns what it sees into a plan."""
