"""The only code that knows how Pulumi lays out a stack's state."""
