"""Finding and cutting shortcuts: our departure from the papers, described in docs/method.md."""
