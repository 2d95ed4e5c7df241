"""The recipes that go node by node, and their one engine."""
