"""A shortcut planted in real tables, among their own shifts."""
