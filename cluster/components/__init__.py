"""The cluster as Pulumi components.

Types, names and parents make up the URNs in users' state: change one only with an alias.
"""
