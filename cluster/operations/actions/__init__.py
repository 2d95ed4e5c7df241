"""The things that recipes do to a site or a stack. Several recipes share each."""
