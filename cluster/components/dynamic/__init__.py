"""Dynamic resources.

Users' state records each provider's module and class name, so neither may ever change.
Providers keep no state, take credentials as secret inputs, and return none of them.
"""
