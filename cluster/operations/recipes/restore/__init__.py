"""`restore`: bringing back the state, the control planes, or both."""
